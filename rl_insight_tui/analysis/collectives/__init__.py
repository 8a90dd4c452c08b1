"""Matches communication across ranks, splits it into waiting and transfer, and measures the hosts' clocks."""
