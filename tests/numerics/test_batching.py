"""Custom batching rules around a user's code."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

from jaxbandits._numerics.batching import batch_last
from jaxbandits._numerics.serving import in_turn


@pytest.mark.parametrize("wrap", [batch_last, in_turn])
def test_an_edit_of_a_class_in_the_arguments_is_seen(wrap):
    class Scaled(eqx.Module):
        def of(self, x):
            return factor * x

    apply = wrap(lambda own, x: own.of(x))
    for factor in (1.0, 4.0):
        assert apply(Scaled(), jnp.ones(())) == factor
        assert jax.vmap(lambda x: apply(Scaled(), x))(jnp.arange(2.0)).tolist() == [0, factor]
