"""The loop, for tests that look at a run's state."""

import jax

from jaxbandits._loop import run as loop
from jaxbandits._numerics.batching import jit_loop

advance_batch = jit_loop(loop.advance, jax.default_backend())


@jax.jit
def start_batch(game, key, runs):
    return loop.start(game, jax.vmap(jax.random.fold_in, (None, 0))(key, runs))
