"""Questions about a run, each a function from a `Run` to a frame, shared by the app and the commands.

A new subject is a package here.
"""
