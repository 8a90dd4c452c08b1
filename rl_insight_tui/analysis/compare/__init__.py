"""What changed between two runs, or two parts of one.

A new way to compare is a function of two sides, listed in `rows.DIFFS`.
"""
