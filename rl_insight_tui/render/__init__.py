"""Cells and tables with no Textual, shared by the explorer, text output and exports."""
