"""Ranked, explained losses of time.

To add a kind, write a module with a pure `claims_of(evidence, earlier)`, list it in `rules.RULES`, and put
its thresholds in `thresholds.py`. `rules.py` alone settles overlapping claims and ranks them.
"""
