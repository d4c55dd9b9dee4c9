import pytest


def slow_but(quick, cases):
    """Parameters that `make test-slow` runs, but for a few that `make test` does."""
    assert set(quick) <= set(cases)
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]


def slow_after(count, cases):
    """Rows of parameters, of which `make test` runs only the first few."""
    return [pytest.param(*case, marks=pytest.mark.slow if i >= count else ()) for i, case in enumerate(cases)]
