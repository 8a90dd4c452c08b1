"""The Chrome trace event format, which several profilers write, and traces from any other producer."""
