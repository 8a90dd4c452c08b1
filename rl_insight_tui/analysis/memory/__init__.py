"""Peaks of memory, and the allocations that were alive at each."""
