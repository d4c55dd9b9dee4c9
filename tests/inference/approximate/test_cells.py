"""Sufficient statistics of models with features, against SciPy's densities of the single rows in float64.

A row's features are its segment, its amount and a second label. The engines' tolerances are those of `assert_close`.
"""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from gallery import SCORES, assert_close
from scipy import special, stats

import jaxbandits as jb
from jaxbandits._numerics.batching import num_bytes
from jaxbandits._programs.density import Density
from jaxbandits._programs.pools import FORMS
from jaxbandits._programs.program import read_program
from jaxbandits._programs.sufficiency import obstacle_to_statistics, prove_sufficient
from jaxbandits._programs.validate import validate
from jaxbandits.inference import NUTS, SMC, SVI, Grid, Importance, Laplace
from jaxbandits.inference.approximate.evidence import Evidence
from jaxbandits.inference.approximate.statistics import empty_memory
from jaxbandits.inference.approximate.target import Target
from jaxbandits.inference.rows import Rows

integration, slow = pytest.mark.integration, pytest.mark.slow
exp, expit = jnp.exp, special.expit


def model_of(law):
    """`law` gets the weights `w[2, 3]`, the arms and the features."""

    def model(arm, x, num_arms, reward=None):
        w = numpyro.sample("w", dist.Normal().expand([num_arms, 3]))
        numpyro.deterministic("mean_reward", w[arm, 0] * x[:, 1])
        numpyro.sample("reward", law(w, arm, x), obs=reward)

    return model


def whole(x, column=0):
    return x[:, column].astype(int)


def own(w, arm, x):
    return w[arm, whole(x)]


def crossed(w, arm, x):
    return w[0][whole(x)] + w[1][whole(x, 2)] * w[arm, whole(x)]


def compared(w, arm, x):
    return w[arm, 0] + (x[:, 1] > 20) * w[arm, 1] + (x[:, 2] == 1) * w[0, 2]


# Ours, SciPy's, and the number of cells, in which an index has a place past each end.
LAWS = {
    "segments": (lambda *a: dist.Bernoulli(logits=own(*a)), lambda *a: stats.bernoulli(expit(own(*a))), 5),
    "exposure by segment": (
        lambda w, arm, x: dist.Poisson(x[:, 1] * exp(own(w, arm, x)) / 7),
        lambda w, arm, x: stats.poisson(x[:, 1] * np.exp(own(w, arm, x)) / 7),
        10,
    ),
    "trials": (
        lambda w, arm, x: dist.Binomial(whole(x, 1), logits=w[arm, 0]),
        lambda w, arm, x: stats.binom(whole(x, 1), expit(w[arm, 0])),
        1,
    ),
    "offset": (
        lambda w, arm, x: dist.Poisson(exp(w[arm, 0] - jnp.log(x[:, 1] + 1) + 3 + x[:, 2])),
        lambda w, arm, x: stats.poisson(np.exp(w[arm, 0] + 3 + x[:, 2]) / (x[:, 1] + 1)),
        2,
    ),
    "crossed": (
        lambda w, arm, x: dist.Normal(crossed(w, arm, x), exp(w[0][whole(x, 2)])),
        lambda w, arm, x: stats.norm(crossed(w, arm, x), np.exp(w[0][whole(x, 2)])),
        25,
    ),
    "comparisons": (
        lambda *a: dist.Exponential(exp(compared(*a))),
        lambda *a: stats.expon(0, np.exp(-compared(*a))),
        4,
    ),
    "a parameter that is not kept as given": (
        lambda *a: dist.NegativeBinomial2(exp(own(*a)), 5.0),
        lambda *a: stats.nbinom(5, 5 / (5 + np.exp(own(*a)))),
        5,
    ),
    "an offset whose exponential overflows": (
        lambda w, arm, x: dist.Poisson(exp(w[arm, 0] + (x[:, 1] + 1600) / 16 - 100)),
        lambda w, arm, x: stats.poisson(np.exp(w[arm, 0] + x[:, 1] / 16)),
        2,
    ),
    "one-hot": (
        lambda w, arm, x: dist.Bernoulli(logits=(jax.nn.one_hot(whole(x), 3) * w[arm]).sum(-1)),
        lambda *a: stats.bernoulli(expit(own(*a))),
        8,
    ),
    "flat index": (
        lambda w, arm, x: dist.LogNormal(jnp.take(w.ravel(), 3 * arm + whole(x)), 2),
        lambda *a: stats.lognorm(2, scale=np.exp(own(*a))),
        8,
    ),
    "a factor of either sign": (
        lambda w, arm, x: dist.Poisson(-x[:, 1] * jax.nn.log_sigmoid(w[arm, 0])),
        lambda w, arm, x: stats.poisson(-x[:, 1] * special.log_expit(w[arm, 0])),
        2,
    ),
    "features only in the value": (
        lambda w, arm, x: dist.Poisson(exp(w[arm, 0])),
        lambda w, arm, x: stats.poisson(np.exp(w[arm, 0])),
        1,
    ),
}
TRUTH = np.array([[0.3, -0.2, 0.8], [-1, 0.5, 0.1]])
RNG = np.random.default_rng(0)
ARM = RNG.choice(2, 100_000, p=[0.2, 0.8]).astype("i")
# Some rows have no exposure or no trials.
X = np.c_[RNG.choice(3, len(ARM), p=[0.9, 0.09, 0.01]), RNG.integers(0, 40, len(ARM)), RNG.integers(0, 3, len(ARM))]
X = X.astype(float)


@jax.jit
def read(density, rows, num_old, count, points):
    """The log likelihoods of all the rows and of the new ones, over all blocks. The last column has the constants."""
    memory = before = empty_memory(density).append_rows(density.program, rows, num_old)
    later = jax.tree.map(lambda column: jnp.roll(column, -num_old, 0), rows)
    memory = memory.before_update().append_rows(density.program, later, count - num_old)

    def of_block(block, points):
        target = Target(density, Evidence.gather(density, memory, block, (memory.sizes - before.sizes)[block]), block)
        relative = jnp.stack([target.log_likelihood(points, only_new=new) for new in (False, True)])
        whole = jnp.stack([target.whole_log_likelihood(points[:, 0], only_new=new) for new in (False, True)])
        return jnp.c_[relative, whole]

    blocks = jnp.arange(density.num_blocks)
    return jax.vmap(of_block)(blocks, points.reshape(len(blocks), -1, points.shape[-1])).sum(0)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if i < 2 else integration if i < 5 else slow) for i, name in enumerate(LAWS)]
)
def test_the_statistics_give_the_likelihood_of_the_rows(name):
    (ours, scipy, num_cells), rng = LAWS[name], np.random.default_rng(1)
    density = Density(read_program(model_of(ours), 2, 3))
    validate(density.program)
    assert prove_sufficient(density.program).num_cells == num_cells
    reward = scipy(TRUTH, ARM, X).rvs(random_state=rng).astype("f")
    for num_old, count in [(0, 2), (4, 12), (1249, 1250), (10_000, 20_000)]:
        points = (TRUTH[..., None] + rng.normal(size=(2, 3, 6)) / count**0.5 / 3).astype("f")
        for found, start in zip(read(density, Rows(ARM, X, reward), num_old, count, points), (0, num_old), strict=True):
            laws = [
                scipy(point, ARM[start:count], X[start:count]) for point in np.moveaxis(points.astype(float), -1, 0)
            ]
            wanted = np.array(
                [(law.logpmf if hasattr(law, "pmf") else law.logpdf)(reward[start:count]) for law in laws]
            )
            np.testing.assert_allclose(found[:-1] - found[0], wanted.sum(1) - wanted[0].sum(), atol=0.02)
            assert found[-1] == pytest.approx(wanted[0].sum(), 1e-5, 0.02)


@pytest.mark.parametrize(
    "name, x, reward",
    [
        ("exposure by segment", [0, 0, 0], 1),
        ("exposure by segment", [0, -2, 0], 0),
        ("exposure by segment", [0, np.nan, 0], 0),
        ("exposure by segment", [3, 5, 0], 1),
        ("segments", [-4, 5, 0], 1),
        pytest.param("trials", [0, 3, 0], 4, marks=integration),
    ],
)
def test_an_impossible_row_is_not_hidden_among_the_others(name, x, reward):
    density, bad = Density(read_program(model_of(LAWS[name][0]), 2, 3)), np.arange(len(ARM)) == 5
    rows = Rows(ARM, np.where(bad[:, None], x, X), np.where(bad, reward, 0).astype("f"))
    assert not np.isfinite(read(density, rows, 100, 500, np.repeat(TRUTH[..., None], 6, -1).astype("f"))[0]).any()


NEAR_MISSES = [
    lambda w, arm, x: dist.Bernoulli(logits=own(w, arm, x) + x[:, 1]),
    lambda w, arm, x: dist.Poisson(exp(w[arm, 0] * x[:, 1])),
    lambda w, arm, x: dist.Poisson(exp(w[arm, 0]) * x[:, 1] + 1),
    lambda w, arm, x: dist.Bernoulli(jnp.where(x[:, 1] > w[arm, 0], 0.2, 0.8)),
    lambda w, arm, x: dist.Poisson(exp(w[arm, 0]) + x[:, 1]),
    lambda w, arm, x: dist.Poisson(jnp.floor(exp(w[arm, 0]) * x[:, 1])),
    lambda w, arm, x: dist.Poisson((exp(w[arm, 0]) * x[:, 1]).astype(int).astype(float) * exp(w[arm, 1])),
    lambda w, arm, x: dist.Poisson(exp(w[arm, 0]) ** x[:, 1]),
    lambda w, arm, x: dist.Poisson((exp(w[arm]) * x).sum(-1)),
    lambda w, arm, x: dist.Normal(own(w, arm, x), x[:, 1]),
    lambda w, arm, x: dist.Normal(w[arm, 0] * whole(x)),
    lambda w, arm, x: dist.Normal(w[arm, (x[:, 0] + w[0, 0]).astype(int) % 3]),
    lambda w, arm, x: dist.Normal(w[arm, 0] + x[jnp.arange(len(x)), arm]),
    lambda w, arm, x: dist.Binomial(whole(x, 1), logits=w[arm, 0] / (1 + x[:, 1])),
    lambda w, arm, x: dist.Exponential(exp(w[arm, 0]) * x[:, 1]),
]


@pytest.mark.parametrize(
    "law", [pytest.param(law, marks=() if i < 4 else integration) for i, law in enumerate(NEAR_MISSES)]
)
def test_a_near_miss_keeps_its_rows(law):
    assert "other than through indices" in obstacle_to_statistics(read_program(model_of(law), 2, 3))


@integration
@pytest.mark.parametrize("family", FORMS)
def test_a_real_feature_is_seen_in_every_parameter_of_every_pooled_form(family):
    names = [name for name, part in inspect.signature(family.__init__).parameters.items() if part.default is not None]
    names = [name for name in names if name not in ("self", "is_sparse")]
    latent = next(name for name in names if name != FORMS[family].shape or len(names) == 1)
    for place in names:

        def law(w, arm, x, place=place):
            parts = dict.fromkeys(names, 2.0) | {latent: jax.nn.sigmoid(w[arm, 0])}
            return family(**parts | {place: parts[place] ** (1 + x[:, 1] ** 2)})

        found = prove_sufficient(read_program(model_of(law), 2, 3))
        trials = family in (dist.BinomialLogits, dist.BinomialProbs) and place == "total_count"
        assert found.amount == "trials" if trials else isinstance(found, str)


def test_a_table_of_too_many_cells_is_not_kept():
    model = model_of(lambda w, arm, x: dist.Normal(w[arm, 0] + jnp.linspace(0, 1, 5000)[whole(x)]))
    assert "too many cells" in obstacle_to_statistics(read_program(model, 2, 3))


def calls(arm, x, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        level = numpyro.sample("level", dist.Normal(0, 0.5).expand([2]).to_event(1))
    numpyro.sample("reward", dist.Poisson(x[:, 1] * exp(level[arm, (x[:, 0] > 0).astype(int)])), obs=reward)


CALLS = np.random.default_rng(2).poisson(X[:, 1] * np.exp(TRUTH[ARM, (X[:, 0] > 0).astype(int)])).astype(float)


def calls_quantiles(count):
    """In the rarer cell."""
    found, level = [], np.linspace(-3, 3, 60_001)
    for arm in range(2):
        mine = (ARM[:count] == arm) & (X[:count, 0] > 0)
        mass = special.softmax(
            CALLS[:count][mine].sum() * level - X[:count, 1][mine].sum() * np.exp(level) - 2 * level**2
        )
        found.append(np.exp(np.interp(stats.norm.cdf(SCORES), np.cumsum(mass) - mass / 2, level)))
    return np.transpose(found)


@jax.jit
def stream(posterior, start, end):
    arm, x, reward = map(jnp.asarray, (ARM, X, CALLS))
    return jax.lax.fori_loop(start, end, lambda i, now: now.update(arm=arm[i], x=x[i], reward=reward[i]), posterior)


@pytest.mark.parametrize(
    "engine",
    [pytest.param(e, marks=integration if e is Laplace else slow) for e in (SMC, Grid, Importance, Laplace, SVI, NUTS)],
)
def test_an_engine_is_right_in_a_state_that_does_not_grow(engine):
    prior = streamed = jb.fit(calls, num_arms=2, num_features=3, inference=engine())
    for seen, size in [(0, 1000), (1000, 100_000)]:
        streamed = stream(streamed, seen, size)
        for posterior in (streamed, prior.update(arm=ARM[:size], x=X[:size], reward=CALLS[:size])):
            found = [posterior.upper_quantile(stats.norm.logsf(z), [1.0, 1, 0]) for z in SCORES]
            assert_close(np.array(found), calls_quantiles(size))
    assert num_bytes(streamed.reserve(10**6).history) == num_bytes(prior.history) < 1000
