"""Bars and plots."""
