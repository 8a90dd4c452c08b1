"""One package for each family of files: bytes in, batches of events and problems out.

To add a format, write a module with a `model.Format`, and list it in `registry.FORMATS`.
"""
