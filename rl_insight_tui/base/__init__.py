"""Small tools that every layer shares: intervals, text, numbers, problems, limits and the config.

A module belongs here only if it knows nothing about runs.
"""
