"""Hierarchies as users write them, and their posteriors by brute force in float64, which shares no code with them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample
from scipy import special, stats


def clicks(arm, num_arms, reward=None, typical=-1.5, most=1.0):
    centre, spread = sample("centre", dist.Normal(typical, 1)), sample("spread", dist.HalfNormal(most))
    offset = sample("offset", dist.Normal(0, 1).expand([num_arms]))
    sample("reward", dist.Bernoulli(logits=centre + spread * offset[arm]), obs=reward)


def centred_clicks(arm, num_arms, reward=None):
    spread, centre = sample("spread", dist.HalfNormal(1)), sample("centre", dist.Normal(-1.5, 1))
    with numpyro.plate("arms", num_arms):
        rate = jax.nn.sigmoid(sample("logit", dist.Normal(centre, spread)))
    sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def rates(arm, num_arms, reward=None, a=4.0, b=16.0):
    typical, strength = sample("typical", dist.Beta(a, b)), sample("strength", dist.LogNormal(3, 0.7))
    rate = sample("rate", dist.Beta(typical * strength, (1 - typical) * strength).expand([num_arms]))
    sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def counts(arm, num_arms, reward=None):
    mean, shape = sample("mean", dist.LogNormal(1, 1)), sample("shape", dist.Gamma(4, 1))
    rate = sample("rate", dist.Gamma(shape, shape / mean).expand([num_arms]))
    sample("reward", dist.Poisson(rate[arm]), obs=reward)


def log_counts(arm, num_arms, reward=None):
    centre, spread = sample("centre", dist.Normal(1, 1)), sample("spread", dist.HalfNormal(0.4))
    rate = sample("rate", dist.LogNormal(centre, spread).expand([num_arms]))
    sample("reward", dist.Poisson(rate[arm]), obs=reward)


def schools(arm, num_arms, reward=None):
    centre, spread = sample("centre", dist.Normal(50, 10)), sample("spread", dist.HalfNormal(5))
    effect = sample("effect", dist.Normal(centre, spread).expand([num_arms]))
    sample("reward", dist.Normal(effect[arm], 8), obs=reward)


def noisy_schools(arm, num_arms, reward=None):
    centre, spread = sample("centre", dist.Normal(50, 10)), sample("spread", dist.HalfNormal(5))
    noise, offset = sample("noise", dist.LogNormal(2, 0.5)), sample("offset", dist.Normal(0, 1).expand([num_arms]))
    sample("reward", dist.Normal((centre + spread * offset)[arm], noise), obs=reward)


def near_a_target(arm, num_arms, reward=None):
    centre, spread = sample("centre", dist.Normal(50, 10)), sample("spread", dist.HalfNormal(5))
    effect = sample("effect", dist.Normal(centre, spread).expand([num_arms]))
    numpyro.deterministic("mean_reward", -jnp.abs(effect[arm] - 52))
    sample("reward", dist.Normal(effect[arm], 8), obs=reward)


class Conditional(NamedTuple):
    """An arm's log evidence at each point of the shared latents, and its distribution function there."""

    log_evidence: np.ndarray
    cdf: Callable
    mean: np.ndarray
    square: np.ndarray


def _beta(theta, y):
    a, b = theta[0] * theta[1], (1 - theta[0]) * theta[1]
    law = stats.beta(a + y.sum(), b + len(y) - y.sum())
    return Conditional(
        special.betaln(*law.args) - special.betaln(a, b), law.cdf, law.mean(), law.var() + law.mean() ** 2
    )


def _gamma(theta, y):
    shape, rate = theta[1] + y.sum(), theta[1] / theta[0] + len(y)
    evidence = special.gammaln(shape) - shape * np.log(rate)
    evidence -= special.gammaln(theta[1]) - theta[1] * np.log(theta[1] / theta[0])
    return Conditional(evidence, stats.gamma(shape, scale=1 / rate).cdf, shape / rate, shape * (shape + 1) / rate**2)


def _normal(theta, y):
    noise, n, mean = theta[2] if len(theta) > 2 else 8.0, len(y), y.mean() if len(y) else 0
    variance = 1 / (theta[1] ** -2 + n / noise**2)
    centre = variance * (theta[0] / theta[1] ** 2 + n * mean / noise**2)
    evidence = np.zeros_like(centre)
    if n:
        evidence = stats.norm.logpdf(mean, theta[0], np.hypot(theta[1], noise / n**0.5))
        evidence -= (n - 1) * np.log(noise) + n * y.var() / (2 * noise**2)
    return Conditional(evidence, stats.norm(centre, variance**0.5).cdf, centre, variance + centre**2)


def _folded(theta, y):
    law = _normal(theta, y)
    gap, sd = law.mean - 52, np.sqrt(law.square - law.mean**2 + 1e-12)
    size = gap * special.erf(gap / sd / 2**0.5) + 2 * sd * stats.norm.pdf(gap / sd)
    return Conditional(
        law.log_evidence, lambda v: law.cdf(52 + min(v, 0)) + 1 - law.cdf(52 - min(v, 0)), -size, gap**2 + sd**2
    )


def _linked(link, inverse, cumulant):
    def conditional(theta, y):
        (centre, spread), total, n = theta, y.sum(), len(y)
        low, high = centre - 40 * (1 + spread), centre + 40
        for _ in range(50):
            mode = (low + high) / 2
            rising = total - n * link(mode) > (mode - centre) / spread**2
            low, high = np.where(rising, mode, low), np.where(rising, high, mode)
        width = (n * (link(mode + 1e-4) - link(mode)) / 1e-4 + spread**-2) ** -0.5
        steps = np.linspace(-3.4, 3.4, 241)
        t = mode[:, None] + width[:, None] * np.sinh(steps)
        heights = total * t - n * cumulant(t) + stats.norm.logpdf(t, centre[:, None], spread[:, None])
        heights += np.log(width[:, None] * np.cosh(steps))
        weights = special.softmax(heights, 1)
        # The trapezoid rule, with its first correction.
        below, rows = np.cumsum(weights, 1) - weights / 2 - np.gradient(weights, axis=1) / 12, np.arange(len(t))

        def cdf(value):
            place = np.clip((np.arcsinh((inverse(value) - mode) / width) + 3.4) / (steps[1] - steps[0]), 0, 239.999)
            left = place.astype(int)
            near, far = (special.ndtri(below[rows, left + side].clip(1e-15, 1 - 1e-15)) for side in (0, 1))
            return special.ndtr(near + (place - left) * (far - near))

        return Conditional(
            special.logsumexp(heights, 1), cdf, (weights * link(t)).sum(1), (weights * link(t) ** 2).sum(1)
        )

    return conditional


_logit = _linked(special.expit, special.logit, lambda t: np.logaddexp(0, t))
_log = _linked(np.exp, np.log, np.exp)


class Case(NamedTuple):
    model: Callable
    priors: tuple  # the location comes first
    conditional: Callable
    rewards: Callable  # from a generator and each row's standard normal effect
    numbers: tuple = ()


def _clicks(typical, spread):
    return lambda rng, effect: rng.binomial(1, special.expit(typical + spread * effect))


def _counts(rng, effect):
    return rng.poisson(np.exp(1.3 + 0.3 * effect))


def _scores(rng, effect):
    return rng.normal(55 + 3 * effect, 8)


_SCHOOLS, _STRENGTH = (stats.norm(50, 10), stats.halfnorm(0, 5)), stats.lognorm(0.7, scale=np.exp(3))
CASES = {
    "clicks": Case(clicks, (stats.norm(-1.5, 1), stats.halfnorm()), _logit, _clicks(-1, 0.7)),
    "equal arms": Case(clicks, (stats.norm(-1.5, 1), stats.halfnorm()), _logit, _clicks(-2, 0)),
    "pooled": Case(
        clicks, (stats.norm(1, 1), stats.halfnorm(0, 0.1)), _logit, _clicks(2, 0.1), (("typical", 1.0), ("most", 0.1))
    ),
    "centred clicks": Case(centred_clicks, (stats.norm(-1.5, 1), stats.halfnorm()), _logit, _clicks(-3, 2)),
    "rates": Case(rates, (stats.beta(4, 16), _STRENGTH), _beta, _clicks(-1, 0.5)),
    "rare rates": Case(rates, (stats.beta(2, 98), _STRENGTH), _beta, _clicks(-4, 0.5), (("a", 2.0), ("b", 98.0))),
    "counts": Case(counts, (stats.lognorm(1, scale=np.e), stats.gamma(4)), _gamma, _counts),
    "log counts": Case(log_counts, (stats.norm(1, 1), stats.halfnorm(0, 0.4)), _log, _counts),
    "schools": Case(schools, _SCHOOLS, _normal, _scores),
    "noisy schools": Case(noisy_schools, (*_SCHOOLS, stats.lognorm(0.5, scale=np.exp(2))), _normal, _scores),
    "near a target": Case(near_a_target, _SCHOOLS, _folded, _scores),
}


def rows_of(case, num_arms, count, seed):
    """The last arm has none, and the others unequal shares."""
    rng = np.random.default_rng(seed)
    arm = rng.choice(num_arms - 1, count, p=rng.dirichlet(np.full(num_arms - 1, 2.0)))
    return {"arm": arm, "reward": case.rewards(rng, rng.normal(size=num_arms)[arm]).astype(float)}


class Marginal(NamedTuple):
    mean: float
    sd: float
    quantiles: np.ndarray


def at_scores(law, z):
    return np.where(z < 0, law.ppf(stats.norm.cdf(z)), law.isf(stats.norm.sf(z)))


def shared_nodes(priors, log_evidence, sizes):
    """The shared latents and their weights. Each axis is in the prior's normal scores, and crowds where the mass is."""
    axes = [np.linspace(-6.5, 6.5, size) for size in sizes]
    for last in [False] * 4 + [True]:
        grid = [axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")]
        points = [at_scores(law, axis) for law, axis in zip(priors, axes, strict=True)]
        theta = [axis.ravel() for axis in np.meshgrid(*points, indexing="ij")]
        heights = log_evidence(theta) - sum(z**2 for z in grid) / 2
        cells = np.prod(np.meshgrid(*map(np.gradient, axes), indexing="ij"), 0)
        weights = special.softmax(heights + np.log(cells.ravel()))
        for i, axis in enumerate([] if last else list(axes)):
            density = np.moveaxis(weights.reshape(sizes), i, 0).reshape(len(axis), -1).sum(1) / np.gradient(axis)
            crowding = np.convolve(density**0.3 + 1e-3 * density.max() ** 0.3, [1, 2, 1], "same")
            total = np.r_[0, np.cumsum((crowding[1:] + crowding[:-1]) * np.diff(axis))]
            axes[i] = np.interp(np.linspace(0, total[-1], len(axis)), total, axis)
    return [part[weights > 1e-13] for part in theta], weights[weights > 1e-13]


def brute_force(case, num_arms, rows, arms, scores):
    """Some arms' marginals."""
    data = [rows["reward"][rows["arm"] == arm] for arm in range(num_arms)]
    # With few rows a small spread is likely, and the far quantiles then need the centres close together.
    costly = case.conditional in (_logit, _log) and len(rows["arm"]) > 100
    sizes = {2: (64, 80) if costly else (240, 80), 3: (100, 40, 30)}[len(case.priors)]
    theta, weights = shared_nodes(
        case.priors, lambda theta: sum(case.conditional(theta, y).log_evidence for y in data if len(y)), sizes
    )
    found = []
    for arm in arms:
        law = case.conditional(theta, data[arm])
        mean = weights @ law.mean
        sd = np.sqrt(weights @ law.square - mean**2)
        ends = np.tile([mean - 60 * sd, mean + 300 * sd], (len(scores), 1))
        if case.conditional not in (_normal, _folded):
            ends = ends.clip(1e-30, 1 - 1e-12 if case.conditional in (_beta, _logit) else np.inf)
        for z, end in zip(scores, ends, strict=True):
            for _ in range(20):
                end[int(weights @ law.cdf(end.mean()) > stats.norm.cdf(z))] = end.mean()
        found.append(Marginal(mean, sd, ends.mean(1)))
    return Marginal(*map(np.array, zip(*found, strict=True)))
