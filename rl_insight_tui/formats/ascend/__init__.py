"""The folders that Ascend's profiler writes, as text or as a database."""
