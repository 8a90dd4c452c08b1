"""Streams, archives, JSON, SQLite and text, with no knowledge of any profiler."""
