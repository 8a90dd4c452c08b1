"""Logged files into launches and runs, and the chosen run's rows into steps and timers."""
