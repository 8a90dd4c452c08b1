"""`Run`, its lanes' interval indexes, and the polars schemas.

A new column gets its name and type in `schema.py`.
"""
