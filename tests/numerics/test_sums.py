import pytest
from jax import lax

from jaxbandits._numerics.sums import Sum


def test_small_terms_do_not_drift():
    total = lax.fori_loop(0, 10**7, lambda _, total: total.add(0.1), Sum.of(0.0))
    assert total.value == pytest.approx(1e6, rel=2e-7)


def test_counts_go_past_two_to_the_24():
    total = lax.fori_loop(0, 1000, lambda _, total: total.add(1.0), Sum.of(2.0**24))
    assert total.value == 2**24 + 1000
