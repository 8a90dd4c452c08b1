"""Nsight Systems: reports, and their exports as SQLite or JSON lines."""
