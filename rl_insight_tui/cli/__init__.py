"""Arguments and printing.

A new command is a module with a `Command`, listed in `main.COMMANDS`.
"""
