"""Turns each source into a shard, in worker processes that import neither polars nor Textual."""
