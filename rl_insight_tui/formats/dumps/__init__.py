"""What ranks leave behind when a job hangs: torch's flight-recorder dumps, and Python stacks."""
