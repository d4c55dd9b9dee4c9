"""Playing many runs of anything: chunks, cores, devices and resuming. It knows nothing of bandits."""
