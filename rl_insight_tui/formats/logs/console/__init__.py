"""A job's console text, which one native pass reads for every reader at once.

A framework's step lines are its `ConsoleStyle`. Any other kind of line is a `LineKind`, listed in
`kinds.KINDS`; `bars.py` is the example. `formats`, `detection` and `steps` load without polars.
"""
