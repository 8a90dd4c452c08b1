"""Ray timelines: each process, its calls, and the phase that each call serves."""
