"""Phases, steps, summaries and gaps. Private."""
