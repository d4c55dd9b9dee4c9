"""Real data: tables as people save them."""
