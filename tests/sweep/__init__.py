"""Seeded simulated runs with planted faults, scored against the findings."""
