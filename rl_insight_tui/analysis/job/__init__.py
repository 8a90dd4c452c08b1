"""How a job ended, who is to blame, and where its hours went."""
