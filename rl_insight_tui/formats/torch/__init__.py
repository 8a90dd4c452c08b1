"""What torch writes: profiler traces with their memory records, and expert dumps."""
