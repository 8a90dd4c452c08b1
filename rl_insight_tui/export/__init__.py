"""Files for other programs and for people, and the SQL tables.

A new format is a module with a writer, listed in `cli/export.py`.
"""
