"""The live agent, and its store."""
