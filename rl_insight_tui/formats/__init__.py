"""One reader per format: bytes in, batches of events and problems out. Private."""
