"""Frames as tables. A new one is a function from a frame to a `document.Table`."""
