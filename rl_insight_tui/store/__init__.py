"""The run: lanes, interval indexes and the polars schemas. Private."""
