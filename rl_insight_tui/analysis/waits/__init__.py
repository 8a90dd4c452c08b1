"""Who waits for whom. `table.py` holds the one table that the account, the replay and the rules read."""
