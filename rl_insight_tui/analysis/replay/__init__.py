"""Each step as a graph of own work and meetings, replayed unchanged or with a change."""
