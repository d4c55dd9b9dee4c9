"""Real experiments: their tables, their analysis, and a live agent."""
