"""Each step as a graph of own work and sync points, replayed unchanged or with a change."""
