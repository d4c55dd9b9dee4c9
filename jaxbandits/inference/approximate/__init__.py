"""Engines for models with no closed form. Each keeps the rows or their statistics, so that a refit undoes any drift."""
