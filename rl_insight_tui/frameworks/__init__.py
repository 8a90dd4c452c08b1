"""What we know of each training framework: phase names, path rules, timers and hints.

To add one, write a module with a `Framework`, as `slime.py` does, and list it in `registry.FRAMEWORKS`.
"""
