import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxbandits._numerics.choice import pick

pick_once = jax.jit(pick)
values = st.floats(width=32, allow_nan=False, allow_subnormal=False) | st.sampled_from([0.0, -0.0, 1.0])


@given(st.lists(st.tuples(values, st.booleans()), min_size=6, max_size=6), st.integers(0, 2**32 - 1))
def test_the_choice_is_an_available_maximum(arms, word):
    scores, available = map(np.array, zip(*arms, strict=True))
    arm, sound = pick_once(scores, np.uint32(word), available)
    assert sound == available.any()
    if sound:
        assert available[arm] and scores[arm] == scores[available].max()


@pytest.mark.parametrize("tied", [[0, 1], [0, 1, 2], [1, 4, 5, 9, 11], list(range(12))])
def test_ties_are_broken_uniformly(tied):
    """Fails by chance with probability 1e-5."""
    scores = np.full(12, -1.0)
    scores[tied] = [0.0, -0.0] * (len(tied) // 2) + [0.0] * (len(tied) % 2)
    words = jax.random.bits(jax.random.key(0), (1_000_000,), jnp.uint32)
    counts = np.bincount(jax.jit(jax.vmap(pick, (None, 0)))(scores, words)[0], minlength=12)
    assert counts[tied].sum() == len(words)
    assert stats.chisquare(counts[tied]).pvalue > 1e-5


def test_nan_is_reported_unless_its_arm_is_unavailable():
    scores = jnp.array([1.0, jnp.nan, jnp.inf])
    assert not pick(scores, jnp.uint32(0))[1]
    assert pick(scores, jnp.uint32(0), jnp.array([True, False, True])) == (2, True)
