"""The disposable cache: where shards live, their file format, and when one is outdated."""
