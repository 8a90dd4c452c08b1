"""Finds and indexes sources on the nodes of a Ray cluster."""
