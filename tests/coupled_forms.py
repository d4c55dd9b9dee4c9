"""Random hierarchies and regressions, and their posteriors by quadrature or Monte Carlo in float64."""

import dataclasses
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from conjugate_forms import GAUSSIAN_REWARDS, gaussian_scales
from grammar import log_uniform
from hierarchies import shared_nodes
from scipy import linalg, special, stats
from wordings import LIKELIHOODS, Form, all_single, one_of, single, typical_of, value_numbers

# Priors of a positive number, given its scale.
SIZES = {
    "halfnormal": (dist.HalfNormal, lambda s: stats.halfnorm(0, s)),
    "uniform": (lambda s: dist.Uniform(s / 10, 2 * s), lambda s: stats.uniform(s / 10, 1.9 * s)),
    "exponential": (lambda s: dist.Exponential(1 / s), lambda s: stats.expon(0, s)),
    "gamma": (lambda s: dist.Gamma(4, 4 / s), lambda s: stats.gamma(4, scale=s / 4)),
    "lognormal": (lambda s: dist.LogNormal(jnp.log(s), 0.5), lambda s: stats.lognorm(0.5, scale=s)),
}
_NUM_DRAWS = 40  # of an arm's latent, at each node of the shared ones


def link(xp, of_chance, t):
    return (jax.nn.sigmoid if xp is jnp else special.expit)(t) if of_chance else xp.exp(t)


def log_likelihood(of_chance, a, b, t):
    """At a logit or a log rate, with its first two derivatives."""
    if of_chance:
        hit, miss = special.expit(t), special.expit(-t)
        return a * special.log_expit(t) + b * special.log_expit(-t), a * miss - b * hit, -(a + b) * hit * miss
    expected = b * np.exp(np.minimum(t, 300))
    return a * t - expected, a - expected, -expected


def observed(likelihood, amount, t, logits):
    """The reward's law at a logit or a log rate."""
    if not likelihood.of_chance:
        return likelihood.law(amount, rate=jnp.exp(t))
    return likelihood.law(amount, **{"logits": t} if logits else {"probs": jax.nn.sigmoid(t)})


@dataclasses.dataclass(frozen=True)
class Hierarchy(Form):
    """Arms that share a level and a spread. A subclass gives its `scales`, `priors`, and the law of an arm given those.

    `given` returns an arm's log evidence at each node, and a function that gives its latent there, with weights.
    """

    spread_prior: str
    engine = "quadrature"

    def marginals(self, rng, priors, data, sizes):
        theta, weights = shared_nodes(priors, lambda theta: sum(self.given(theta, *own)[0] for own in data), sizes)
        found = [self.given(theta, *own)[1](rng) for own in data]
        return [(nodes.ravel(), (weights * shares * np.ones_like(nodes)).ravel()) for nodes, shares in found]


@dataclasses.dataclass(frozen=True)
class PooledCounts(Hierarchy):
    """A chance or a rate for each arm."""

    likelihood: str
    prior: str  # "conjugate"; or a Gaussian on the logit or the log: "centred", "not centred" or "lognormal"
    logits: bool

    @classmethod
    def draw(cls, rng):
        name = one_of(rng, ["bernoulli", "binomial", "poisson", *LIKELIHOODS])
        likelihood = LIKELIHOODS[name]
        prior = one_of(
            rng, ["conjugate", "centred", "not centred", "conjugate" if likelihood.of_chance else "lognormal"]
        )
        # A rate has no mean if its log's spread has a long tail.
        spreads = list(SIZES)[2:] if prior == "conjugate" else SIZES if likelihood.of_chance else list(SIZES)[:2]
        wording = cls.wording(rng, ["arm"], has_mean=not likelihood.divides)
        logits = bool(rng.random() < 0.5)
        return cls(spread_prior=one_of(rng, spreads), likelihood=name, prior=prior, logits=logits, **wording)

    @property
    def of_chance(self):
        return LIKELIHOODS[self.likelihood].of_chance

    def body(self, arm, x, n, reward):
        likelihood, amount = LIKELIHOODS[self.likelihood], self.amount(x, n)
        spread = numpyro.sample("spread", SIZES[self.spread_prior][0](n.spread))
        if self.prior == "conjugate" and self.of_chance:
            level = numpyro.sample("level", dist.Beta(n.a, n.b))
            latent = self.site("chance", dist.Beta(level * spread, (1 - level) * spread))[arm]
            law = likelihood.law(amount, probs=latent)
        elif self.prior == "conjugate":
            level = numpyro.sample("level", dist.LogNormal(n.centre, n.width))
            law = likelihood.law(amount, rate=(latent := self.site("rate", dist.Gamma(spread, spread / level))[arm]))
        elif self.prior == "lognormal":
            level = numpyro.sample("level", dist.Normal(n.centre, n.width))
            law = likelihood.law(amount, rate=(latent := self.site("rate", dist.LogNormal(level, spread))[arm]))
        else:
            level = numpyro.sample("level", dist.Normal(n.centre, n.width))
            if self.prior == "centred":
                t = self.site("effect", dist.Normal(level, spread))[arm]
            else:
                t = level + spread * self.site("offset", dist.Normal())[arm]
            latent, law = link(jnp, self.of_chance, t), observed(likelihood, amount, t, self.logits)
        self.declare(latent, n)
        numpyro.sample("reward", law, obs=reward)

    def given(self, theta, a, b):
        level, spread = theta
        if self.prior != "conjugate":
            return self.linked(level, spread, a, b)
        size = (_NUM_DRAWS, len(level))
        if self.of_chance:
            start = level * spread, np.maximum(1 - level, 1e-16) * spread
            evidence = special.betaln(start[0] + a, start[1] + b) - special.betaln(*start)
            return evidence, lambda rng: (rng.beta(start[0] + a, start[1] + b, size), 1 / _NUM_DRAWS)
        shape, rate = spread + a, spread / level + b
        evidence = special.gammaln(shape) - special.gammaln(spread) + spread * np.log(spread / level)
        return evidence - shape * np.log(rate), lambda rng: (rng.gamma(shape, 1 / rate, size), 1 / _NUM_DRAWS)

    def linked(self, level, spread, a, b):
        """The trapezoid rule around each mode. A random shift leaves it as accurate, and fills the gaps."""
        low, high = np.minimum(level, -60), np.maximum(level, 60)
        for _ in range(36):
            mode = (low + high) / 2
            _, slope, bend = log_likelihood(self.of_chance, a, b, mode)
            rising = slope > (mode - level) / spread**2
            low, high = np.where(rising, mode, low), np.where(rising, high, mode)
        width = (spread**-2 - bend) ** -0.5

        def at(shift):
            steps = np.linspace(-3.2, 3.2, 33)[:, None] + 0.2 * shift
            t = mode + width * np.sinh(steps)
            heights = log_likelihood(self.of_chance, a, b, t)[0] - ((t - level) / spread) ** 2 / 2
            return t, heights + np.log(width * np.cosh(steps) / spread)

        def nodes(rng):
            t, heights = at(rng.uniform(-0.5, 0.5, len(level)))
            return link(np, self.of_chance, t.clip(None, 60)), special.softmax(heights, 0)

        return special.logsumexp(at(0)[1], 0), nodes

    def trial(self, seed):
        rng, likelihood = np.random.default_rng([3, seed]), LIKELIHOODS[self.likelihood]
        typical, amount = typical_of(rng, self.likelihood)
        rows, actions, amount = self.designs(rng, amount, self.likelihood == "binomial")
        rare, strength = min(typical, 1 - typical) if self.of_chance else 1, log_uniform(rng, 2, 30)
        numbers = {"a": strength * typical / rare, "b": strength * abs(1 - typical) / rare, "amount": amount}
        numbers["centre"] = special.logit(typical) if self.of_chance else np.log(typical)
        numbers["width"] = log_uniform(rng, 0.1, 1.5 if self.of_chance else 1)
        numbers["spread"] = log_uniform(rng, 0.02, 1 if self.of_chance else 0.3)
        if self.prior == "conjugate":
            numbers["spread"] = log_uniform(rng, 4, 300) / rare
        n = SimpleNamespace(**all_single(numbers))
        priors = [stats.norm(n.centre, n.width), SIZES[self.spread_prior][1](n.spread)]
        if self.prior == "conjugate":
            priors[0] = stats.beta(n.a, n.b) if self.of_chance else stats.lognorm(n.width, scale=np.exp(n.centre))
        level, spread = (prior.ppf(rng.uniform(0.1, 0.9)) for prior in priors)
        levels = rng.uniform(0.03, 0.97, self.num_arms)
        if self.prior != "conjugate":
            truth = link(np, self.of_chance, stats.norm.ppf(levels, level, spread))
        elif self.of_chance:
            truth = stats.beta.ppf(levels, level * spread, (1 - level) * spread).clip(rare / 30, 1 - rare / 30)
        else:
            truth = stats.gamma.ppf(levels, spread, scale=level / spread)
        reward = likelihood.draw(rng, truth[rows.arm], rows.amount).astype(float)
        sums = [np.bincount(rows.arm, each, self.num_arms) for each in likelihood.sums(reward, rows.amount)]
        latents = self.marginals(rng, priors, list(zip(*sums, strict=True)), (72, 56))
        numbers = vars(n) | all_single(value_numbers(rng, truth[0], min(typical, rare) if self.of_chance else typical))
        return self.posed(rng, numbers, rows, reward, actions, latents, likelihood.mean)


@dataclasses.dataclass(frozen=True)
class PooledScores(Hierarchy):
    """A Gaussian location for each arm, and a noise that may be a third shared latent."""

    reward: str
    centred: bool
    noise_prior: str | None

    @classmethod
    def draw(cls, rng):
        reward, noise_prior = one_of(rng, ["normal", "normal", *GAUSSIAN_REWARDS]), one_of(rng, [None, None, *SIZES])
        spread_prior = one_of(rng, SIZES)
        light = {spread_prior, noise_prior} <= {"uniform", None}
        wording = cls.wording(rng, ["arm"], has_mean=reward == "normal" or (reward == "lognormal" and light))
        wording["varied"] = False
        if reward == "lognormal" and noise_prior:
            wording["value"] = wording["value"] or "latent"
        centred = bool(rng.random() < 0.5)
        return cls(spread_prior=spread_prior, reward=reward, centred=centred, noise_prior=noise_prior, **wording)

    def body(self, arm, x, n, reward):
        noise = numpyro.sample("noise", SIZES[self.noise_prior][0](n.amount)) if self.noise_prior else n.amount
        level = numpyro.sample("level", dist.Normal(n.centre, n.width))
        spread = numpyro.sample("spread", SIZES[self.spread_prior][0](n.spread))
        if self.centred:
            loc = self.site("effect", dist.Normal(level, spread))[arm]
        else:
            loc = (level + spread * self.site("offset", dist.Normal()))[arm]
        self.declare(loc, n)
        numpyro.sample("reward", GAUSSIAN_REWARDS[self.reward][0](loc, noise), obs=reward)

    def given(self, theta, seen, noise):
        level, spread, noise = (*theta, noise)[:3]
        count, mean, evidence = len(seen), seen.mean() if len(seen) else 0, np.zeros_like(level)
        if count:
            variance = spread**2 + noise**2 / count
            evidence = -((mean - level) ** 2 / variance + np.log(variance) + count * seen.var() / noise**2) / 2
            evidence -= (count - 1) * np.log(noise)
        pull, num_draws = count * spread**2 / (count * spread**2 + noise**2), 4 if self.noise_prior else _NUM_DRAWS
        centre, sd = level + pull * (mean - level), (spread**-2 + count / noise**2) ** -0.5
        return evidence, lambda rng: (rng.normal(centre, sd, (num_draws, len(level))), 1 / num_draws)

    def trial(self, seed):
        rng, (_, bend, own_mean) = np.random.default_rng([3, seed]), GAUSSIAN_REWARDS[self.reward]
        centre, width, noise = gaussian_scales(rng, self.reward)
        rows, actions, noise = self.designs(rng, noise)
        numbers = {"centre": centre, "width": width, "spread": width * log_uniform(rng, 0.03, 1), "amount": noise}
        n = SimpleNamespace(**all_single(numbers))
        priors = [stats.norm(n.centre, n.width), SIZES[self.spread_prior][1](n.spread)]
        priors += [SIZES[self.noise_prior][1](noise)] if self.noise_prior else []
        level, spread, true_noise = (*(prior.ppf(rng.uniform(0.1, 0.9)) for prior in priors), noise)[:3]
        truth = rng.normal(level, spread, self.num_arms)
        seen = rng.normal(truth[rows.arm], true_noise)
        data = [(seen[rows.arm == arm], noise) for arm in range(self.num_arms)]
        latents = self.marginals(rng, priors, data, (72, 40, 32) if self.noise_prior else (120, 64))
        numbers = vars(n) | all_single(value_numbers(rng, truth[0], 4 * width))
        return self.posed(rng, numbers, rows, bend(seen), actions, latents, own_mean)


def weighted_draws(rng, of_chance, design, offset, a, b, count=40_000):
    """Of standard normal weights, given rows' sums. They come from a Student law, which is fitted until it suits."""
    size = design.shape[1]

    def log_density(w):
        terms = log_likelihood(of_chance, a, b, w @ design.T + offset)
        return terms[0].sum(-1) - np.square(w).sum(-1) / 2, *terms[1:]

    centre = np.zeros(size)
    for _ in range(200):
        _, slope, bend = log_density(centre)
        precision = np.eye(size) - design.T * bend @ design
        step = np.linalg.solve(precision, slope @ design - centre)
        if step @ precision @ step < 1e-4:
            break
        trials = centre + 0.5 ** np.arange(60)[:, None] * step
        centre = trials[np.nanargmax(log_density(trials)[0])]
    root = np.linalg.inv(np.linalg.cholesky(precision)).T
    for num_draws in (4000, 4000, count, 10 * count):
        scores = rng.normal(size=(num_draws, size)) / np.sqrt(rng.chisquare(6, (num_draws, 1)) / 6)
        draws = centre + scores @ root.T
        weights = special.softmax(log_density(draws)[0] + (6 + size) / 2 * np.log1p(np.square(scores).sum(1) / 6))
        if 1 / np.square(weights).sum() > count / 4:
            return draws, weights
        spread = np.cov(scores.T, aweights=weights).reshape(size, size)
        centre, root = weights @ draws, root @ np.linalg.cholesky(spread)
    raise AssertionError("The reference has too few effective draws.")


@dataclasses.dataclass(frozen=True)
class Regression(Form):
    """A logistic or Poisson one, whose features follow the segment and the amount. The reference errs by 0.01 sd."""

    likelihood: str
    logits: bool
    weights: str  # "shared", "arm, feature", "feature, arm", or shared but with "intercepts" for the arms
    num_weights: int
    correlated: bool
    engine = "importance"
    takes_x = True

    @classmethod
    def draw(cls, rng):
        weights = one_of(rng, ["shared", "arm, feature", "feature, arm", "intercepts"])
        correlated = weights != "feature, arm" and bool(rng.random() < 0.3)
        wording = cls.wording(rng, ["arm"]) | {"num_arms": one_of(rng, (2, 3, 4))}
        likelihood, logits = one_of(rng, ["bernoulli", "binomial", "poisson"]), bool(rng.random() < 0.5)
        size = one_of(rng, (1, 2, 3, 5, 8))
        return cls(
            likelihood=likelihood, logits=logits, weights=weights, num_weights=size, correlated=correlated, **wording
        )

    def body(self, arm, x, n, reward):
        arms, features = (self.num_arms,) if "arm" in self.weights else (), x[:, 2:]
        if self.correlated:
            w = self.site("w", dist.MultivariateNormal(n.mean, scale_tril=n.root), arms)
        elif self.weights == "feature, arm":
            w = self.site("w", dist.Normal(n.mean[:, None], jnp.diag(n.root)[:, None]), (self.num_weights, *arms))
        else:
            w = self.site("w", dist.Normal(n.mean, jnp.diag(n.root)), (*arms, self.num_weights))
        if self.weights == "feature, arm":
            t = n.centre + jnp.einsum("nd,dn->n", features, w[:, arm])
        elif self.weights == "intercepts":
            t = self.site("intercept", dist.Normal(n.centre, n.width))[arm] + features @ w
        else:
            t = n.centre + ((w[arm] * features).sum(-1) if arms else jnp.dot(features, w))
        likelihood = LIKELIHOODS[self.likelihood]
        self.declare(link(jnp, likelihood.of_chance, t), n)
        numpyro.sample("reward", observed(likelihood, self.amount(x, n), t, self.logits), obs=reward)

    def trial(self, seed):
        rng, likelihood = np.random.default_rng([3, seed]), LIKELIHOODS[self.likelihood]
        (typical, amount), size, of_chance = typical_of(rng, self.likelihood), self.num_weights, likelihood.of_chance
        rows, actions, amount = self.designs(rng, amount, self.likelihood == "binomial")
        # The features have units of their own, and few distinct rows, so that the reference can merge those.
        units = np.array([log_uniform(rng, 1e-6, 1e7) if seed % 2 else 1 for _ in range(size)])
        table = rng.normal(size=(24, size))
        table[:, 0] = 1
        table, vagueness = single(table * units), log_uniform(rng, 0.1, 10 if of_chance else 1.2)
        sds = vagueness * rng.uniform(0.5, 1, size) / units / size**0.5
        correlation = rng.uniform(-0.9, 0.9) * self.correlated
        root = sds[:, None] * np.linalg.cholesky(linalg.toeplitz(correlation ** np.arange(size)))
        centre = special.logit(typical) if of_chance else np.log(typical)
        numbers = {"mean": sds * rng.normal(size=size) / 3, "root": root, "centre": centre, "width": vagueness / 2}
        n = SimpleNamespace(**all_single(numbers | {"amount": amount}))
        # Each arm's and each distinct row's predictor is `offset + design @ scores`, for standard normal scores.
        design = np.tile(table @ n.root, (self.num_arms, 1, 1))
        if self.weights == "intercepts":
            design = np.concatenate([design, np.repeat(n.width * np.eye(self.num_arms)[:, None], len(table), 1)], -1)
        offset, arms = n.centre + table @ n.mean, np.arange(self.num_arms)
        blocks = arms if "arm" in self.weights else 0 * arms
        scores = rng.normal(size=(self.num_arms, design.shape[-1]))[blocks].clip(-2, 2) * min(1, 2 / vagueness)
        truth = link(np, of_chance, offset + np.einsum("krd,kd->kr", design, scores))
        kinds, offered = (rng.integers(len(table), size=len(each.arm)) for each in (rows, actions))
        reward = likelihood.draw(rng, truth[rows.arm, kinds], rows.amount).astype(float)
        a, b = sums = np.zeros((2, *truth.shape))
        np.add.at(sums, (slice(None), rows.arm, kinds), likelihood.sums(reward, rows.amount))
        fits = {}
        for block in set(blocks):
            seen = (blocks == block)[:, None] & (a + b > 0)
            fits[block] = weighted_draws(rng, of_chance, design[seen], offset[seen.nonzero()[1]], a[seen], b[seen])
        latents = [
            (link(np, of_chance, (offset[kind] + fits[block][0] @ design[arm, kind]).clip(None, 60)), fits[block][1])
            for arm, block, kind in zip(arms, blocks, offered, strict=True)
        ]
        rows, actions = (each._replace(x=np.c_[each.x, table[at]]) for each, at in ((rows, kinds), (actions, offered)))
        numbers = vars(n) | all_single(value_numbers(rng, truth[0, offered[0]], typical))
        return self.posed(rng, numbers, rows, reward, actions, latents, likelihood.mean)
