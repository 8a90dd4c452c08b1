"""Ray timelines: each process, its calls, and the trial that it works for."""
