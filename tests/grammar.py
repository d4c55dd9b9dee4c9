"""Random models from a small grammar, and their posteriors by quadrature in float64, which shares no code with them.

A shape is a prior, a link, a likelihood, any prior of the noise, and whether the arms share their latents. Its numbers
are hyperparameters, so many cases share one compilation. `python tests/grammar.py SHAPES CASES [FIRST]` runs a sweep.
"""

import functools
import sys
import warnings
from collections import Counter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import special, stats

import jaxbandits as jb

TOLERANCE = 0.15  # sds
SCORES = (-1, 0, 1)


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


class SpikeAndSlab:
    def __init__(self, centre, width, shape):
        self.share, self.parts = 1 - 0.5 / shape, (stats.norm(centre, width / 1000), stats.norm(centre, width))

    def logpdf(self, at):
        spike, slab = (part.logpdf(at) for part in self.parts)
        return np.logaddexp(np.log(self.share) + spike, np.log1p(-self.share) + slab)

    def ppf(self, levels):
        return np.concatenate([part.ppf(levels) for part in self.parts])


def laplace(centre, width):
    """SciPy takes the log of its density, which underflows."""
    law = stats.laplace(centre, width)
    law.logpdf = lambda at: -np.abs(at - centre) / width - np.log(2 * width)
    return law


def spike_and_slab(centre, width, shape):
    shares = dist.Categorical(jnp.stack([1 - 0.5 / shape, 0.5 / shape]))
    return dist.MixtureSameFamily(shares, dist.Normal(centre, width * jnp.array([1e-3, 1])))


class OwnPoisson(dist.Distribution):
    """The textbook formula, which the library cannot repair."""

    support = dist.constraints.nonnegative_integer

    def __init__(self, rate):
        self.rate = rate
        super().__init__(jnp.shape(rate))

    mean = property(lambda self: self.rate)

    def log_prob(self, value):
        return value * jnp.log(self.rate) - self.rate - jax.scipy.special.gammaln(value + 1.0)


# Each takes a centre c, a width w and a shape k from 1 to 30. The support's name comes first.
PRIORS = {
    "normal": ("real", lambda c, w, k: dist.Normal(c, w), lambda c, w, k: stats.norm(c, w)),
    "student": ("real", lambda c, w, k: dist.StudentT(k + 2, c, w), lambda c, w, k: stats.t(k + 2, c, w)),
    "cauchy": ("real", lambda c, w, k: dist.Cauchy(c, w), lambda c, w, k: stats.cauchy(c, w)),
    "laplace": ("real", lambda c, w, k: dist.Laplace(c, w), lambda c, w, k: laplace(c, w)),
    "uniform": (
        "real",
        lambda c, w, k: dist.Uniform(c - 2 * w, c + 2 * w),
        lambda c, w, k: stats.uniform(c - 2 * w, 4 * w),
    ),
    "spike": ("real", spike_and_slab, SpikeAndSlab),
    "tail": (
        "real",
        lambda c, w, k: dist.TruncatedNormal(c - k * k * w, k * w, low=c),
        lambda c, w, k: stats.truncnorm(k, np.inf, c - k * k * w, k * w),
    ),
    "lognormal": (
        "positive",
        lambda c, w, k: dist.LogNormal(jnp.log(c), w / c),
        lambda c, w, k: stats.lognorm(w / c, scale=c),
    ),
    "gamma": (
        "positive",
        lambda c, w, k: dist.Gamma((c / w) ** 2, c / w**2),
        lambda c, w, k: stats.gamma((c / w) ** 2, scale=w**2 / c),
    ),
    "halfnormal": ("positive", lambda c, w, k: dist.HalfNormal(c), lambda c, w, k: stats.halfnorm(0, c)),
    "beta": (
        "unit",
        lambda c, w, k: dist.Beta((c / w) ** 2, (c / w) ** 2 * (1 - c) / c),
        lambda c, w, k: stats.beta((c / w) ** 2, (c / w) ** 2 * (1 - c) / c),
    ),
}
# From the prior's support to the mean's: the link, for NumPy or jax.numpy, and its inverse.
LINKS = {
    ("real", "real"): {"identity": (lambda xp, z: z, lambda m: m)},
    ("real", "positive"): {
        "exp": (lambda xp, z: xp.exp(z), np.log),
        "square": (lambda xp, z: z * z, np.sqrt),
    },
    ("real", "unit"): {"logistic": (lambda xp, z: 1 / (1 + xp.exp(-z)), special.logit)},
    ("positive", "real"): {"identity": (lambda xp, z: z, lambda m: m)},
    ("positive", "positive"): {"identity": (lambda xp, z: z, lambda m: m)},
    ("unit", "unit"): {"identity": (lambda xp, z: z, lambda m: m)},
}
# Each takes the mean m and a noise s: a scale for real means, else a shape or a number of trials.
LIKELIHOODS = {
    "normal": ("real", dist.Normal, stats.norm),
    "student": ("real", lambda m, s: dist.StudentT(3, m, s), lambda m, s: stats.t(3, m, s)),
    "laplace": ("real", dist.Laplace, laplace),
    "window": ("real", lambda m, s: dist.Uniform(m - s, m + s), lambda m, s: stats.uniform(m - s, 2 * s)),
    "poisson": ("positive", lambda m, s: dist.Poisson(m), lambda m, s: stats.poisson(m)),
    "own poisson": ("positive", lambda m, s: OwnPoisson(m), lambda m, s: stats.poisson(m)),
    "negative binomial": ("positive", dist.NegativeBinomial2, lambda m, s: stats.nbinom(s, s / (s + m))),
    "gamma": ("positive", lambda m, s: dist.Gamma(s, s / m), lambda m, s: stats.gamma(s, scale=m / s)),
    "ceiling": ("positive", lambda m, s: dist.Uniform(0, 2 * m), lambda m, s: stats.uniform(0, 2 * m)),
    "binomial": ("unit", lambda m, s: dist.Binomial(s, m), lambda m, s: stats.binom(s, m)),
    "bernoulli": ("unit", lambda m, s: dist.Bernoulli(m), lambda m, s: stats.bernoulli(m)),
}
COUNTS = ("poisson", "own poisson", "negative binomial")
NOISY = ("normal", "student", "laplace", "negative binomial", "gamma")


class Shape(NamedTuple):
    prior: str
    link: str
    likelihood: str
    noise_prior: str | None
    shared: bool  # which makes the default engine SMC

    @classmethod
    def draw(cls, seed):
        rng = np.random.default_rng([0, seed])
        likelihood = list(LIKELIHOODS)[seed % len(LIKELIHOODS)]
        mean = LIKELIHOODS[likelihood][0]
        prior = str(rng.choice([name for name, (support, *_) in PRIORS.items() if (support, mean) in LINKS]))
        noise = str(rng.choice(["lognormal", "halfnormal"])) if likelihood in NOISY and rng.random() < 0.5 else None
        return cls(prior, str(rng.choice(list(LINKS[PRIORS[prior][0], mean]))), likelihood, noise, rng.random() < 0.15)

    @property
    def links(self):
        return LINKS[PRIORS[self.prior][0], LIKELIHOODS[self.likelihood][0]][self.link]

    def model(self, arm, num_arms, reward=None, centre=1.0, width=1.0, shape=1.0, noise=1.0):
        def latent(name, law):
            drawn = numpyro.sample(name, law.expand([] if self.shared else [num_arms]))
            return jnp.broadcast_to(drawn, [num_arms])[arm]

        mean = self.links[0](jnp, latent("level", PRIORS[self.prior][1](centre, width, shape)))
        if self.noise_prior:
            noise = latent("noise", PRIORS[self.noise_prior][1](noise, noise, 1.0))
        numpyro.sample("reward", LIKELIHOODS[self.likelihood][1](mean, noise), obs=reward)

    def trial(self, seed):
        return trial_of(self, Case.draw(self, seed))


class Case(NamedTuple):
    numbers: dict
    rewards: np.ndarray
    streamed: bool
    shifted: bool  # whether the later rows come from another mean

    @classmethod
    def draw(cls, shape, seed):
        rng = np.random.default_rng([1, seed])
        spread = functools.partial(log_uniform, rng)
        support, _, law = LIKELIHOODS[shape.likelihood]
        mean = spread(1e-6, 0.6) if support == "unit" else spread(0.01 if shape.likelihood in COUNTS else 1e-6, 1e7)
        noise = mean * spread(1e-7, 3) if support == "real" and rng.random() < 0.2 else mean * spread(0.01, 3)
        noise = {"real": noise, "positive": spread(0.5, 1e5), "unit": round(spread(1, 1e7))}[support]
        centre = shape.links[1](mean)
        width = spread(0.1, 1.5) if shape.link in ("exp", "logistic") else centre * spread(0.01, 1.5)
        if PRIORS[shape.prior][0] == "real" and shape.link == "identity":
            width = noise * spread(0.1, 100)
        numbers = {"centre": centre, "width": width, "shape": spread(1, 30), "noise": noise}
        numbers = {name: float(np.float32(value)) for name, value in numbers.items()}
        prior = PRIORS[shape.prior][2](*list(numbers.values())[:3])
        count, shifted = round(spread(1, 100 if shape.noise_prior else 2000)), rng.random() < 0.2
        first, later = (shape.links[0](np, rng.choice(prior.ppf(rng.uniform(0.05, 0.95, 1)))) for _ in range(2))
        means = np.where(np.arange(count) < (count * rng.uniform(0.2, 0.6) if shifted else count), first, later)
        noise = round(noise) if support == "unit" else numbers["noise"]
        rewards = np.atleast_1d(law(means, noise).rvs(count, random_state=rng)).astype(float)
        return cls(numbers, rewards, rng.random() < 0.5, shifted)


def _refined(nodes, log_mass, profile, largest):
    """Halve each interval that may hold much mass, and those beside each peak that is not yet resolved."""
    bound = np.maximum(log_mass[1:], log_mass[:-1]) + np.log(np.diff(nodes))
    wanted = bound > special.logsumexp(bound) + np.log(largest)
    peaks = np.flatnonzero((profile[1:-1] >= profile[:-2]) & (profile[1:-1] >= profile[2:]))
    peaks = peaks[2 * profile[peaks + 1] - profile[peaks] - profile[peaks + 2] > 0.05]
    peaks = peaks[np.argsort(-profile[peaks + 1])[:6]]
    wanted[peaks] = wanted[peaks + 1] = True
    wanted &= np.diff(nodes) > 1e-11 * np.abs(nodes[1:])
    return np.unique(np.r_[nodes, (nodes[1:] + nodes[:-1])[wanted] / 2])


def quadrature(shape, case):
    """An arm's expected reward at many nodes, and their weights: the trapezoid rule, on axes refined until it holds."""
    centre, width, k, noise = case.numbers.values()
    prior, law = PRIORS[shape.prior][2](centre, width, k), LIKELIHOODS[shape.likelihood][2]
    rewards, counts = np.unique(case.rewards, return_counts=True)
    trials = round(noise) if shape.likelihood == "binomial" else 1
    guesses = np.quantile(case.rewards, np.linspace(0, 1, 21)) / trials
    guesses = shape.links[1](np.r_[guesses, guesses[[0, -1]].mean(), guesses[-1] / 2 * (1 + 1e-9)])
    levels = special.expit(np.linspace(-25, 25, 51))
    nodes = np.r_[prior.ppf(levels), guesses, -guesses if shape.link == "square" else []]
    axes = [np.unique(nodes[np.isfinite(nodes)]), np.array([round(noise) if trials > 1 else noise])]
    if shape.noise_prior:
        axes[1] = noise * np.geomspace(1e-10, 1e4, 57)
    known = {}

    def log_density(levels, noises):
        laws = law(shape.links[0](np, levels)[:, None], noises[:, None])
        found = (getattr(laws, "logpmf", None) or laws.logpdf)(rewards) @ counts + prior.logpdf(levels)
        found += PRIORS[shape.noise_prior][2](noise, noise, 1).logpdf(noises) if shape.noise_prior else 0
        return np.where(found < np.inf, found, -np.inf)

    for _ in range(80):
        table, fresh = np.empty([len(axis) for axis in axes]), np.ones([len(axis) for axis in axes], bool)
        if known:
            old = np.ix_(*(np.searchsorted(axis, past) for axis, past in zip(axes, known["axes"], strict=True)))
            table[old], fresh[old] = known["table"], False
        if not fresh.any():
            break
        table[fresh] = log_density(*(axis[place] for axis, place in zip(axes, np.nonzero(fresh), strict=True)))
        known, cells = {"axes": axes, "table": table}, [np.gradient(axis) if len(axis) > 1 else 1.0 for axis in axes]
        margins = special.logsumexp(table + np.log(cells[1]), 1), special.logsumexp(table.T + np.log(cells[0]), 1)
        if table.max() == -np.inf:
            return None  # no parameter can produce the rewards
        axes = [
            _refined(axis, margin, table.max(1 - i), 0.015 if shape.noise_prior else 0.001) if len(axis) > 1 else axis
            for i, (axis, margin) in enumerate(zip(axes, margins, strict=True))
        ]
    weights = special.softmax(margins[0] + np.log(cells[0]))
    return trials * shape.links[0](np, known["axes"][0])[weights > 0], weights[weights > 0]


class Trial(NamedTuple):
    """What is fitted, and what must come of it."""

    model: jb.Model
    num_arms: int
    rows: dict
    streamed: bool
    laws: list | None  # the first actions' values at many nodes, with their weights; None if the rows are impossible
    usual: bool  # whether it is built to have one mode and a mean
    actions: np.ndarray | None = None  # their features
    engine: str | None = None  # the one that it must get

    @property
    def num_features(self):
        return None if self.actions is None else self.actions.shape[1]


def trial_of(shape, case):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        law = quadrature(shape, case)
    one_mode = shape.prior != "spike" and shape.link != "square" and not case.shifted
    has_mean = shape.prior not in ("cauchy", "student", "laplace") or shape.link != "exp"
    repairable = shape.likelihood != "own poisson" or case.rewards.max() < 100
    numbers = case.numbers | ({"noise": round(case.numbers["noise"])} if shape.likelihood == "binomial" else {})
    rows = {"arm": np.zeros(len(case.rewards), int), "reward": case.rewards}
    usual = one_mode and has_mean and repairable
    return Trial(jb.Model(shape.model, **numbers), 2, rows, case.streamed, law and [law], usual)


def fitted(trial):
    """Each action's mean, and its quantiles at -1, 0 and 1 sd."""
    posterior, count = jb.fit(trial.model, num_arms=trial.num_arms, num_features=trial.num_features), 0
    if total := len(trial.rows["reward"]):
        for end in np.unique(np.r_[np.geomspace(1, total, 60).round() if trial.streamed else [], total]).astype(int):
            posterior, count = posterior.update(**{name: part[count:end] for name, part in trial.rows.items()}), end
    quantiles = [posterior.upper_quantile(stats.norm.logsf(z), trial.actions) for z in SCORES]
    return np.array(posterior.mean(trial.actions), float), np.array(quantiles, float).T


def moments(values, weights):
    with np.errstate(all="ignore"):
        mean = weights @ values
        return mean, np.sqrt(weights @ (values - mean) ** 2)


def compared(found, quantiles, values, weights):
    """Whether one action's summaries are right, and how they stand."""
    mean, sd = moments(values, weights)
    # Between two modes a quantile jumps, so it may also be out by a little mass.
    low, high = ((values <= quantiles[:, None] + side * TOLERANCE * sd) @ weights for side in (-1, 1))
    levels = stats.norm.cdf(SCORES)
    right = abs(found - mean) <= TOLERANCE * sd and (low < levels + 0.02).all() and (high > levels - 0.02).all()
    return right, f"mean {found:.9g} for {mean:.9g} with sd {sd:.3g}; the quantiles hold {((low + high) / 2).round(2)}"


class Outcome(NamedTuple):
    kind: str  # "right", "warned", "refused" or "wrong"
    well_behaved: bool
    detail: str


def judged(trial):
    sizes = [moments(*law) for law in trial.laws or []]
    well_behaved = bool(trial.usual and sizes and all(sd > 1e-5 * abs(mean) for mean, sd in sizes))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", jb.inference.ApproximationWarning)
        try:
            proved = trial.engine and jb.explain(trial.model, trial.num_arms, trial.num_features)
            if proved and proved.engine != trial.engine:
                return Outcome("wrong", well_behaved, f"it gets the engine {proved.engine}. {proved.reason}")
            means, quantiles = fitted(trial)
        except ValueError as error:
            return Outcome("refused", well_behaved, str(error))
    if said := [str(each.message) for each in caught if each.category is jb.inference.ApproximationWarning]:
        return Outcome("warned", well_behaved, said[0])
    if trial.laws is None:
        return Outcome("wrong", False, "the rewards are impossible")
    for action, law in enumerate(trial.laws):
        right, detail = compared(means[action], quantiles[action], *law)
        if not right:
            return Outcome("wrong", well_behaved, f"action {action} has {detail}")
    return Outcome("right", well_behaved, "")


def outcome(shape, case):
    return judged(trial_of(shape, case))


def sweep(shapes, num_cases, draw=Shape.draw):
    """`draw` makes a shape from its number, and a shape's `trial` makes one from a seed."""
    for number in shapes:
        shape = draw(number)
        for seed in range(1000 * number, 1000 * number + num_cases):
            yield shape, seed, judged(shape.trial(seed))


def main(draw):
    num_shapes, num_cases, first = (*map(int, sys.argv[1:]), 0)[:3]
    tally = Counter()
    for shape, seed, found in sweep(range(first, first + num_shapes), num_cases, draw):
        tally[found.kind, "well behaved" if found.well_behaved else "hard"] += 1
        if found.kind == "wrong" or (found.kind != "right" and found.well_behaved):
            print(seed, shape, found.kind, found.detail[:200], flush=True)
    print(*(f"{count:6,} {kind}, {group}" for (kind, group), count in sorted(tally.items())), sep="\n")
    sys.exit(any(kind == "wrong" for kind, _ in tally))


if __name__ == "__main__":
    main(Shape.draw)
