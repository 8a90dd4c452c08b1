"""What is said about a run, composed once as data. Each medium only draws it."""
