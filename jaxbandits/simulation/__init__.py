"""The loop, its drivers, and their results."""
