"""Frames as text tables. A new one is a function from a frame to a `table.Table`."""
