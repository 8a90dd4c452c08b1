"""The list of runs, which the explorer opens on where the paths hold several."""
