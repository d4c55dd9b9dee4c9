"""The analysis and the planning of real experiments."""
