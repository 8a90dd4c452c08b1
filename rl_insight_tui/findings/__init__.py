"""Ranked, explained losses of time.

A kind of finding on the timeline is a module with a `claim.Rule`, listed in `rules.RULES`. Only `rules.py`
settles overlapping claims and ranks them, and only `savings.py` prices them.
"""
