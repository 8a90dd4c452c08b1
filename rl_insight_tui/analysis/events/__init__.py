"""Single events: how they nest, their tracks, their details, and search."""
