"""Puts captures into lanes, and derives their phases and steps. Nothing else derives them.

`reconcile.py`, `duplicates.py` and `runs.py` choose the captures. `build.py` then calls `placement.py`,
`phases.py`, `steps.py` and `generation.py`. `coverage.py` and `missing.py` say what is lacking.
"""
