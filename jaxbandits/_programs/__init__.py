"""Reading a NumPyro function: the convention, and proofs of conjugacy and arm independence."""
