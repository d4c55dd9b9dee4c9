"""The ways in which users word a model, which the random forms share.

Where a model has features, `x[:, 0]` is a row's segment, and `x[:, 1]` its amount: trials, an exposure or a noise.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from grammar import Trial, log_uniform, moments
from hierarchies import at_scores
from scipy import special

import jaxbandits as jb

NUM_SEGMENTS = 3
SPELLINGS = ("plate", "expand", "event")
# A site's shape given the number of arms, and a row's index in it.
LAYOUTS = {
    "arm": (lambda k: (k,), lambda arm, segment: (arm,)),
    "pairs": (lambda k: ((k + 1) // 2,), lambda arm, segment: (arm // 2,)),
    "arm, segment": (lambda k: (k, NUM_SEGMENTS), lambda arm, segment: (arm, segment)),
    "segment, arm": (lambda k: (NUM_SEGMENTS, k), lambda arm, segment: (segment, arm)),
    "flat segments": (lambda k: (k * NUM_SEGMENTS,), lambda arm, segment: (arm * NUM_SEGMENTS + segment,)),
}
# Each is a `mean_reward`, from NumPy or jax.numpy, a latent m, and the numbers. The pivot is near one arm's latent.
VALUES = {
    "latent": lambda xp, m, n: m,
    "affine": lambda xp, m, n: n.gain * (m - n.pivot / 2),
    "saturating": lambda xp, m, n: n.gain * xp.tanh((m - n.pivot) / n.unit),
    "cubic": lambda xp, m, n: -((m / n.unit) ** 3),
    "root": lambda xp, m, n: n.gain * xp.sqrt(xp.abs(m)),
    "peak": lambda xp, m, n: -(((m - n.pivot) / n.unit) ** 2),
    "fold": lambda xp, m, n: n.gain * xp.abs(m - n.pivot),
    "hump": lambda xp, m, n: m / (1 + (m / n.pivot) ** 2),
}


class Likelihood(NamedTuple):
    """Its log is `a log(m) + b log(1 - m)` for a chance m, and `a log(m) - b m` for a rate. `k` is a row's amount."""

    of_chance: bool
    law: Callable  # from k, and the rate, the probs or the logits
    draw: Callable
    sums: Callable  # a and b, from the reward and k
    mean: Callable
    divides: bool = False  # whether the mean has a pole


LIKELIHOODS = {
    "bernoulli": Likelihood(
        True,
        lambda k, **m: dist.Bernoulli(**m),
        lambda rng, m, k: rng.binomial(1, m),
        lambda y, k: (y, 1 - y),
        lambda m, k: m,
    ),
    "binomial": Likelihood(
        True,
        lambda k, **m: dist.Binomial(k, **m),
        lambda rng, m, k: rng.binomial(k.astype(int), m),
        lambda y, k: (y, k - y),
        lambda m, k: k * m,
    ),
    "geometric": Likelihood(
        True,
        lambda k, **m: dist.Geometric(**m),
        lambda rng, m, k: rng.geometric(m) - 1,
        lambda y, k: (np.ones_like(y), y),
        lambda m, k: 1 / m - 1,
        True,
    ),
    "negative binomial": Likelihood(
        True,
        lambda k, **m: dist.NegativeBinomial(k, **m),
        lambda rng, m, k: rng.negative_binomial(k, 1 - m),
        lambda y, k: (y, k),
        lambda m, k: k * m / (1 - m),
        True,
    ),
    "poisson": Likelihood(
        False,
        lambda k, rate: dist.Poisson(k * rate),
        lambda rng, m, k: rng.poisson(k * m),
        lambda y, k: (y, k),
        lambda m, k: k * m,
    ),
    "exponential": Likelihood(
        False,
        lambda k, rate: dist.Exponential(rate / k),
        lambda rng, m, k: rng.exponential(k / m),
        lambda y, k: (np.ones_like(y), y / k),
        lambda m, k: k / m,
        True,
    ),
    "gamma": Likelihood(
        False,
        lambda k, rate: dist.Gamma(2.5, rate * k),
        lambda rng, m, k: rng.gamma(2.5, 1 / (m * k)),
        lambda y, k: (np.full_like(y, 2.5), y * k),
        lambda m, k: 2.5 / (m * k),
        True,
    ),
}


def one_of(rng, options):
    return list(options)[rng.integers(len(options))]


def single(values):
    """Rounded to float32, so that the model and its reference have the same numbers."""
    return np.asarray(values, np.float32).astype(float)


def typical_of(rng, likelihood):
    """A chance or a rate, and an amount, at which the rewards stay under about 1e7."""
    if LIKELIHOODS[likelihood].of_chance:
        rare = log_uniform(rng, 1e-6 if rng.random() < 0.4 else 0.01, 0.5)
        chance = 1 - max(rare, 1e-3) if rng.random() < 0.2 else rare
        return chance, log_uniform(rng, 1, 5e6 if likelihood == "binomial" and rng.random() < 0.5 else 100)
    rate = log_uniform(rng, 1e-6, 1e7)
    if likelihood == "poisson":
        return rate, log_uniform(rng, 0.01, 1e6 if rng.random() < 0.4 else 30) / rate
    return rate, log_uniform(rng, 0.1, 10)


def value_numbers(rng, pivot, unit):
    return {"gain": one_of(rng, (-1, 1)) * log_uniform(rng, 1e-3, 1e3), "pivot": pivot, "unit": unit}


def on_a_line(law):
    """A SciPy law at many nodes, and their weights."""
    scores = np.linspace(-8, 8, 1601)
    return at_scores(law, scores), special.softmax(-(scores**2) / 2)


class Design(NamedTuple):
    """Some rows without their rewards, or the actions."""

    arm: np.ndarray
    x: np.ndarray

    @property
    def segment(self):
        return self.x[:, 0].astype(int)

    @property
    def amount(self):
        return self.x[:, 1]


@dataclasses.dataclass(frozen=True)
class Form:
    """A subclass gives `draw(rng)`, `body(arm, x, numbers, reward)`, `trial(seed)` and its `engine`."""

    num_arms: int
    spelling: str
    layout: str
    varied: bool  # whether the amount is a feature, and not one number for all rows
    value: str | None

    @staticmethod
    def wording(rng, layouts=LAYOUTS, values=VALUES, has_mean=True):
        return {
            "num_arms": one_of(rng, (2, 3, 5, 8)),
            "spelling": one_of(rng, SPELLINGS),
            "layout": one_of(rng, layouts),
            "varied": bool(rng.random() < 0.5),
            "value": None if has_mean and rng.random() < 0.3 else one_of(rng, values),
        }

    @property
    def takes_x(self):
        return self.varied or "segment" in self.layout

    @property
    def sizes(self):
        return LAYOUTS[self.layout][0](self.num_arms)

    def with_x(self, arm, x, num_arms, reward=None, **numbers):
        self.body(arm, x, SimpleNamespace(**numbers), reward)

    def without_x(self, arm, num_arms, reward=None, **numbers):
        self.body(arm, None, SimpleNamespace(**numbers), reward)

    def site(self, name, law, sizes=None):
        sizes = self.sizes if sizes is None else sizes
        if self.spelling != "plate":
            law = law.expand(sizes)
            return numpyro.sample(name, law.to_event(len(sizes)) if self.spelling == "event" else law)
        with contextlib.ExitStack() as plates:
            for axis, size in enumerate(sizes):
                plates.enter_context(numpyro.plate(f"{name} {axis}", size, dim=axis - len(sizes)))
            return numpyro.sample(name, law)

    def index(self, arm, x):
        return LAYOUTS[self.layout][1](arm, None if x is None else x[:, 0].astype(int))

    def cells(self, design):
        return np.ravel_multi_index(self.index(*design), self.sizes)

    def amount(self, x, n):
        return x[:, 1] if self.varied else n.amount

    def declare(self, latent, n):
        if self.value:
            numpyro.deterministic("mean_reward", VALUES[self.value](jnp, latent, n))

    def designs(self, rng, amount, whole=False):
        """From 0 to 4,000 rows in unequal shares, the actions, and the amount for a model in which it does not vary."""
        count = round(log_uniform(rng, 0.3, 4000))
        arms = rng.choice(self.num_arms, count, p=rng.dirichlet(np.full(self.num_arms, 0.7)))

        def rounded(amounts):
            return single(np.ceil(amounts) if whole else amounts)

        def design(arm):
            amounts = rounded(amount * rng.uniform(0.2, 2, len(arm)) ** self.varied)
            return Design(arm, np.c_[rng.integers(NUM_SEGMENTS, size=len(arm)), amounts])

        return design(arms), design(np.arange(self.num_arms)), rounded(amount)

    def posed(self, rng, numbers, rows, reward, actions, latents, own_mean=None, usual=True):
        """`latents` holds each action's at weighted nodes, and `own_mean(latent, amount)` is the reward's mean."""
        n, laws = SimpleNamespace(**numbers), []
        for (latent, weights), amount in zip(latents, actions.amount, strict=True):
            mean, sd = moments(latent, weights)
            usual &= bool(np.all(sd > 1e-5 * abs(mean)))
            laws.append((VALUES[self.value](np, latent, n) if self.value else own_mean(latent, amount), weights))
        return self.with_laws(rng, numbers, rows, reward, actions, laws, usual)

    def with_laws(self, rng, numbers, rows, reward, actions, laws, usual):
        model = jb.Model(self.with_x if self.takes_x else self.without_x, **numbers)
        columns = {"arm": rows.arm, "reward": np.asarray(reward, float)} | ({"x": rows.x} if self.takes_x else {})
        features = actions.x if self.takes_x else None
        return Trial(model, self.num_arms, columns, bool(rng.random() < 0.5), laws, usual, features, self.engine)


def all_single(numbers):
    return {name: single(value) for name, value in numbers.items()}
