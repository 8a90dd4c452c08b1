"""Compares the ranks of a pool within one phase of one step. Findings rest on this evidence."""
