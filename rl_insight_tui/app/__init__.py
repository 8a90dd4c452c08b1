"""The Textual explorer. Private."""
