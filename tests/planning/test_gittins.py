import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, ndimage, optimize, stats

import jaxbandits as jb
from jaxbandits import planning
from jaxbandits.planning import tables


def test_published_bernoulli_indices():
    found = planning.gittins_index([1, 2, 3, 1, 2, 1], [1, 1, 1, 2, 2, 3], discount=0.9)
    np.testing.assert_allclose(found, [0.7029, 0.8001, 0.8452, 0.5001, 0.6346, 0.3796], atol=5e-5)
    found = planning.finite_horizon_gittins_index(1, 1, rounds_left=[1, 2, 10, 100])
    np.testing.assert_allclose(found, [0.5, 0.55556, 0.69807, 0.86846], atol=5e-6)


def test_published_gaussian_indices():
    n = np.array([1, 2, 5, 10])
    found = n * 0.1**0.5 * planning.gaussian_gittins_index(0, n**-0.5, discount=0.9)
    np.testing.assert_allclose(found, [0.23609, 0.29485, 0.36879, 0.41526], atol=5e-6)
    found = planning.finite_horizon_gaussian_gittins_index(0, [1, 0.5**0.5], rounds_left=2)
    np.testing.assert_allclose(found, [0.195183, 0.112689], atol=5e-7)


@given(st.floats(0.01, 1e4), st.floats(0.01, 1e4), st.integers(1, 70))
def test_at_its_index_an_arm_is_worth_as_much_as_retiring(alpha, beta, rounds):
    index, value = planning.finite_horizon_gittins_index(alpha, beta, rounds), np.zeros(rounds + 1)
    for pulls in reversed(range(rounds)):
        p = (alpha + np.arange(pulls + 1)) / (alpha + beta + pulls)
        playing = p * (1 + value[1:]) + (1 - p) * value[:-1]
        value = np.maximum(playing, index * (rounds - pulls))
    assert playing.item() == pytest.approx(index * rounds, rel=1e-10)


@pytest.mark.parametrize("sd, noise_sd", [(1, 1), (1000, 0.5), (0.01, 3)])
def test_three_gaussian_rounds_by_quadrature(sd, noise_sd):
    first, second = np.sqrt(-np.diff(1 / (sd**-2.0 + np.arange(3) * noise_sd**-2.0)))

    def two_rounds(x):
        return x + x * stats.norm.cdf(x / second) + second * stats.norm.pdf(x / second)

    edge = optimize.brentq(two_rounds, -second, 0, xtol=1e-16)

    def gain(x):
        return x + integrate.quad(lambda y: two_rounds(y) * stats.norm.pdf(y, x, first), edge, 10 * first)[0]

    found = planning.finite_horizon_gaussian_gittins_index(4, sd, 3, noise_sd)
    assert found - 4 == pytest.approx(-optimize.brentq(gain, -3 * first, 0, xtol=1e-16), abs=1e-6 * sd)


def test_the_discounted_plan_plays_the_highest_index():
    """That is Gittins' theorem. The plan's last rounds count for under 1e-11."""
    plan = planning.bayes_optimal(60, alpha=[1, 2.5], beta=[1, 2], discount=0.6)
    counts = np.array(list(np.ndindex(4, 4, 4, 4)))
    indices = planning.gittins_index(plan.alpha + counts[:, :2], plan.beta + counts[:, 2:], 0.6)
    best = np.array([plan.best_arms(row[:2], row[2:]) for row in counts])
    np.testing.assert_array_equal(best, indices == indices.max(1, keepdims=True))


@pytest.mark.integration
@pytest.mark.parametrize(
    "family, horizon, discount",
    [
        ("beta", 60, None),
        pytest.param("normal", 60, 0.9, marks=pytest.mark.slow),
        *(
            pytest.param(family, *case, marks=pytest.mark.slow)
            for family in ("beta", "normal")
            for case in [(1000, None), (1000, 0.99), (100_000, 0.9)]
        ),
    ],
)
def test_the_interpolated_index_in_the_loop(family, horizon, discount):
    """Within 0.01 posterior sd of a direct solution, in the states that a run meets."""
    if family == "beta":
        alpha, beta = np.array([1, 1, 0.5]), np.array([1, 1, 4])
        env, model = jb.envs.Bernoulli([0.5, 0.55, 0.1]), jb.Model(jb.models.beta_bernoulli, alpha=alpha, beta=beta)
    else:
        noise = np.array([1, 1, 3.0])
        env, model = jb.envs.Gaussian([0, 0.1, -0.2], noise), jb.Model(jb.models.gaussian, noise_sd=noise)
    inner = jb.policies.FiniteHorizonGittins(model) if discount is None else jb.policies.Gittins(model, discount)
    found = jb.trace(env, Watching(inner), horizon=horizon, checkpoints=np.geomspace(1, horizon, 24).round())
    before, left = found.pulls - np.eye(3)[found.arm], (horizon + 1 - found.steps)[:, None]
    if family == "beta":
        total = alpha + beta + before
        a = alpha + np.round(found.estimate * total - alpha)
        law, sd = (a, total - a), stats.beta.std(a, total - a)
        exact = (
            planning.gittins_index(*law, discount) if discount else planning.finite_horizon_gittins_index(*law, left)
        )
    else:
        sd = (1 + before / noise**2) ** -0.5
        solve = planning.gaussian_gittins_index if discount else planning.finite_horizon_gaussian_gittins_index
        exact = solve(found.estimate, sd, discount or left, noise)
    print(error := np.abs((found.index - exact) / sd).max())
    assert error < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("prior, discount", [(1.0, None), (0.5, None), (1.0, 0.9), (0.05, 0.97)])
def test_the_bernoulli_table_midway_between_its_nodes(prior, discount):
    counts = np.array([0, 1, 3, 8, 11, 19, 45, 110, 260, 460.0])
    wins, losses = (axis.ravel() for axis in np.meshgrid(counts, counts))
    table, law = tables.bernoulli_table(prior, prior, 500, discount), (prior + wins, prior + losses)
    for left in [1] if discount else [8, 35, 110, 460]:
        layer = np.interp(np.log(left), np.log(tables.round_nodes(500, discount)), np.arange(len(table)))
        places = [np.full(len(wins), layer), tables.place_of(wins), tables.place_of(losses)]
        found = stats.beta.mean(*law) + stats.beta.std(*law) * ndimage.map_coordinates(
            table, places, order=1, mode="nearest"
        )
        exact = (
            planning.gittins_index(*law, discount) if discount else planning.finite_horizon_gittins_index(*law, left)
        )
        print(error := np.abs((found - exact) / stats.beta.std(*law)).max())
        assert error < 0.01


class Watching(jb.Policy):
    """Plays at random, and shows another policy's index."""

    inner: jb.Policy

    def prepare(self, task, horizon):
        return Watching(self.inner.prepare(task, horizon))

    def init(self, key, task):
        return self.inner.init(key, task)

    def update(self, state, arm, x, reward):
        return self.inner.update(state, arm, x, reward)

    def posterior(self, state):
        return state

    def scores(self, state, key, round):
        return jax.random.gumbel(key, (3,)) + np.log([0.8, 0.15, 0.05])

    def indices(self, state, key, round):
        return self.inner.scores(state, key, round)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: planning.gittins_index(0, 1), "alpha is 0"),
        (lambda: planning.gittins_index(1, 1, 1.0), "at most 0.999"),
        (lambda: planning.finite_horizon_gittins_index(1, 1, 10**6), "from 1 to 20,000"),
        (lambda: planning.gaussian_gittins_index(0, np.nan), "sd is nan"),
    ],
)
def test_bad_arms(call, message):
    with pytest.raises(ValueError, match=message):
        call()
