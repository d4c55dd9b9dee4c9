import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxbandits._numerics.ranks import float_at, halfway, rank_of


@pytest.mark.parametrize("width", [32, 64])
@given(data=st.data())
def test_ranks_keep_the_order_and_give_the_floats_back(width, data):
    floats = st.floats(width=width, allow_nan=False, allow_subnormal=False)
    values = np.array([*data.draw(st.tuples(floats, floats)), -np.inf, -0.0, 0.0, np.inf], f"float{width}")
    with jax.enable_x64(width == 64):
        ranks = rank_of(jnp.asarray(values))
        np.testing.assert_array_equal(float_at(ranks), values)
    ranks = np.asarray(ranks)
    np.testing.assert_array_equal(ranks[:, None] < ranks, values[:, None] < values)


@given(st.integers(-(2**31), 2**31 - 1), st.integers(-(2**31), 2**31 - 1))
def test_halfway_does_not_overflow(one, other):
    assert int(halfway(jnp.int32(one), jnp.int32(other))) == (one + other) // 2
