"""From paths to captures: finds files, takes what the cache has, and indexes the rest.

`load.py` runs one load, and `follow.py` repeats it. A new format needs no change here.
"""
