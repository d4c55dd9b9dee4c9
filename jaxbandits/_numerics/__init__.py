"""Loop-free numerical kernels that stay accurate in float32 and fast under `vmap`."""
