"""Our own exports. Every later release must open them, so their layout has its own types."""
