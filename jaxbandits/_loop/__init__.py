"""One round of one run: bind, decide and learn."""
