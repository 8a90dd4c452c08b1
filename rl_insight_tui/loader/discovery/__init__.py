"""Finds the sources under the given paths, and unpacks archives. A new naming rule goes in `frameworks`."""
