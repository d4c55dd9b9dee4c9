import jax
import jax.numpy as jnp
import pytest
from jax import lax

from jaxbandits._numerics.dependence import varying_leaves

FUNCTIONS = {
    "jit": lambda own, shared: jax.jit(lambda a, b: (a + b, 2 * b))(own, shared),
    "unused by a jit": lambda own, shared: (jax.jit(lambda a, b: 2 * b)(own, shared), own),
    "checkpoint": lambda own, shared: jax.checkpoint(lambda a, b: (a + b, 2 * b))(own, shared),
    "scan": lambda own, shared: jax.tree.leaves(
        lax.scan(lambda c, x: ((c[0] + own, c[0], c[2] + x), (-c[1], x * shared)), (shared,) * 3, jnp.ones(4))
    ),
    "shared branch": lambda own, shared: lax.cond(shared > 0, lambda: (own, -shared), lambda: (shared, shared)),
    "own branch": lambda own, shared: lax.cond(own > 0, lambda: (own, -shared), lambda: (shared, shared)),
    "chain": lambda own, shared: lax.while_loop(
        lambda c: c[3] < 5, lambda c: (c[0] + own, c[0], c[1], c[3] + 1), (shared,) * 4
    ),
    "own trip count": lambda own, shared: lax.while_loop(
        lambda c: c[0] < own, lambda c: (c[0] + 1, -c[1]), (shared,) * 2
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_output_is_shared_just_where_vmap_allows_it(name):
    function, args = FUNCTIONS[name], (jnp.arange(3.0), jnp.ones(()))

    def must_vary(place):
        try:
            jax.eval_shape(jax.vmap(lambda *args: function(*args)[place], (0, None), None), *args)
        except ValueError:
            return True
        return False

    found = varying_leaves(function, (0, None), *args)
    assert any(found) and found == tuple(map(must_vary, range(len(found))))
