"""Discovery, who is who, the worker pool and the cache. Private."""
