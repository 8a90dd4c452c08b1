"""The explorer's widgets. Each draws whole lines from the session."""
