"""Puts captures into lanes, and derives their phases and steps. Nothing else derives them.

`build.py` calls the parts in order: `placement.py`, `phases.py`, then `steps.py`.
"""
