"""A viewport turned into cells and tables, with no Textual. Private."""
