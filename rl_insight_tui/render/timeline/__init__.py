"""Swimlanes: a viewport on a run, turned into rows of cells."""
