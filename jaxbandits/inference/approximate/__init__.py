"""Engines for models with no closed form. Each keeps every row, so that a costly fit can undo any drift."""
