"""The public studies, and the loops that play them."""
