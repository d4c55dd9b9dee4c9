"""Test statistics and thresholds, for simulation, the agent and `analyze`."""
