"""Reading a user's table, from a file or a DataFrame. It does not use JAX."""
