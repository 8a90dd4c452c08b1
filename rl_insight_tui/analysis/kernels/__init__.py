"""Single events: their totals, nesting, tracks and search."""
