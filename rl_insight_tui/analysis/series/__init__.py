"""A log's timers as a tree."""
