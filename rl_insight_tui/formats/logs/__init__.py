"""Logged numbers and tables of phases. How timers nest is for `frameworks` to say."""
