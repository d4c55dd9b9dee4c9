"""Random models that have a closed form, and their posteriors from the textbook formulas in float64."""

import dataclasses
import math
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from grammar import log_uniform
from numpyro.distributions import transforms
from scipy import special, stats
from wordings import LAYOUTS, LIKELIHOODS, Form, all_single, on_a_line, one_of, typical_of, value_numbers


@dataclasses.dataclass(frozen=True)
class Cells(Form):
    """A Beta chance or a Gamma rate in each cell, each with a prior of its own."""

    likelihood: str
    engine = "exact"

    @classmethod
    def draw(cls, rng):
        return cls(likelihood=one_of(rng, LIKELIHOODS), **cls.wording(rng))

    def body(self, arm, x, n, reward):
        likelihood = LIKELIHOODS[self.likelihood]
        latent = self.site("latent", (dist.Beta if likelihood.of_chance else dist.Gamma)(n.a, n.b))[self.index(arm, x)]
        self.declare(latent, n)
        law = likelihood.law(self.amount(x, n), **{"probs" if likelihood.of_chance else "rate": latent})
        numpyro.sample("reward", law, obs=reward)

    def trial(self, seed):
        rng, likelihood = np.random.default_rng([3, seed]), LIKELIHOODS[self.likelihood]
        typical, amount = typical_of(rng, self.likelihood)
        least = 2.5 if likelihood.divides else 0.3  # so that a mean with a pole has a variance
        a = log_uniform(rng, least, 100) * rng.uniform(1, 2, self.sizes)
        odds = typical / (1 - typical) if likelihood.of_chance else typical
        b = a * rng.uniform(1, 2, self.sizes) / odds
        scale = max(least / b.min(), 1) if likelihood.of_chance else 1
        numbers = all_single({"a": a * scale, "b": b * scale})
        a, b = (numbers[name].ravel() for name in "ab")

        def law(a, b):
            return stats.beta(a, b) if likelihood.of_chance else stats.gamma(a, scale=1 / b)

        truth = law(a, b).ppf(rng.uniform(0.05, 0.95, len(a)))
        rows, actions, amount = self.designs(rng, amount, self.likelihood == "binomial")
        reward = likelihood.draw(rng, truth[self.cells(rows)], rows.amount).astype(float)
        more_a, more_b = (np.bincount(self.cells(rows), sums, len(a)) for sums in likelihood.sums(reward, rows.amount))
        latents = [on_a_line(law((a + more_a)[cell], (b + more_b)[cell])) for cell in self.cells(actions)]
        pivot = truth[self.cells(actions)[0]]
        numbers |= all_single({"amount": amount} | value_numbers(rng, pivot, 2 * law(a, b).std().max()))
        return self.posed(rng, numbers, rows, reward, actions, latents, likelihood.mean)


# Each is a `mean_reward`, from NumPy or jax.numpy, the shares, and each category's payoff.
SHARE_VALUES = {
    "payoff": lambda xp, shares, pays: shares @ pays,
    "summed": lambda xp, shares, pays: (shares * pays).sum(-1) - pays[0] / 2,
    "top": lambda xp, shares, pays: shares[..., -1],
    "net promoter": lambda xp, shares, pays: shares[..., -1] - shares[..., :2].sum(-1),
    "root": lambda xp, shares, pays: xp.sqrt(shares @ xp.abs(pays)),
    "risk averse": lambda xp, shares, pays: shares @ pays - xp.sqrt(shares @ pays**2),
    "diversity": lambda xp, shares, pays: 1 - (shares**2).sum(-1),
}


@dataclasses.dataclass(frozen=True)
class Shares(Form):
    """Dirichlet shares in each cell. The reference is 100,000 exact draws, which leave an error of 0.005 sd."""

    num_categories: int
    engine = "exact"

    @classmethod
    def draw(cls, rng):
        wording = cls.wording(rng, values=SHARE_VALUES, has_mean=False) | {"varied": False}
        return cls(num_categories=one_of(rng, (3, 5, 11)), **wording)

    def body(self, arm, x, n, reward):
        shares = self.site("shares", dist.Dirichlet(n.concentration))[self.index(arm, x)]
        numpyro.deterministic("mean_reward", SHARE_VALUES[self.value](jnp, shares, n.pays))
        numpyro.sample("reward", dist.Categorical(shares), obs=reward)

    def trial(self, seed):
        rng, size = np.random.default_rng([3, seed]), self.num_categories
        pays = log_uniform(rng, 1e-6, 1e7) * one_of(rng, (np.arange(1, size + 1), rng.normal(size=size)))
        pays[-1] *= log_uniform(rng, 1, 1000) if rng.random() < 0.3 else 1
        concentration = log_uniform(rng, 0.05, 50) * np.exp(rng.uniform(-1, 1, (*self.sizes, size)))
        numbers = all_single({"concentration": concentration, "pays": pays})
        counts = numbers["concentration"].reshape(-1, size).copy()
        truth = np.cumsum([rng.dirichlet(row) for row in counts], 1)
        rows, actions, _ = self.designs(rng, 1.0)
        reward = (truth[self.cells(rows), :-1] < rng.random((len(rows.arm), 1))).sum(1)
        np.add.at(counts, (self.cells(rows), reward), 1)
        draws = (rng.dirichlet(counts[cell], 100_000) for cell in self.cells(actions))
        laws = [(SHARE_VALUES[self.value](np, each, numbers["pays"]), np.full(len(each), 1e-5)) for each in draws]
        return self.with_laws(rng, numbers, rows, reward, actions, laws, True)


def _bent(*bends):
    return lambda loc, sd: dist.TransformedDistribution(dist.Normal(loc, sd), list(bends))


# The reward's law, the reward that a Gaussian draw gives, and the reward's mean if NumPyro has one.
GAUSSIAN_REWARDS = {
    "normal": (dist.Normal, lambda z: z, lambda loc, sd: loc),
    "lognormal": (dist.LogNormal, np.exp, lambda loc, sd: np.exp(loc + sd**2 / 2)),
    "exp": (_bent(transforms.ExpTransform()), np.exp, None),
    "logit normal": (_bent(transforms.SigmoidTransform()), special.expit, None),
    "loss": (_bent(transforms.ExpTransform(), transforms.AffineTransform(0.0, -3.0)), lambda z: -3 * np.exp(z), None),
}
_ALONG_ARMS = ("arm", "segment, arm")
# The layouts that each prior may have.
GAUSSIAN_PRIORS = {
    "independent": LAYOUTS,
    "unknown noise": LAYOUTS,
    "centred": LAYOUTS,
    "not centred": LAYOUTS,
    "nested": ("arm, segment", "segment, arm"),
    "walk": _ALONG_ARMS,
    "summed steps": _ALONG_ARMS,
    "process": _ALONG_ARMS,
    "whitened process": _ALONG_ARMS,
}


def gaussian_scales(rng, reward):
    """A centre, the width of its prior, and a noise."""
    if reward == "normal":
        noise = log_uniform(rng, 1e-6, 1e7)
        return one_of(rng, (-1, 1)) * noise * log_uniform(rng, 0.01, 1000), noise * log_uniform(rng, 0.03, 100), noise
    centre = rng.uniform(-13, 0) if reward == "logit normal" else rng.uniform(np.log(1e-6), np.log(1e7))
    return centre, log_uniform(rng, 0.03, 1), log_uniform(rng, 0.01, 1)


@dataclasses.dataclass(frozen=True)
class Gaussians(Form):
    """Jointly Gaussian cells, seen through a fixed transform. The amount is the noise."""

    prior: str
    reward: str
    engine = "exact"

    @classmethod
    def draw(cls, rng):
        prior, reward = one_of(rng, GAUSSIAN_PRIORS), one_of(rng, ["normal", "lognormal", *GAUSSIAN_REWARDS])
        has_mean = reward == "normal" or (reward == "lognormal" and prior != "unknown noise")
        return cls(prior=prior, reward=reward, **cls.wording(rng, GAUSSIAN_PRIORS[prior], has_mean=has_mean))

    def kernel(self, xp, n):
        gaps = xp.arange(self.num_arms)[:, None] - xp.arange(self.num_arms)
        return n.width**2 * (xp.exp(-((gaps / n.length) ** 2) / 2) + n.jitter * xp.eye(self.num_arms))

    def effects(self, n, unit):
        batch, close = self.sizes[:-1], n.width * n.ratio
        match self.prior:
            case "independent" | "unknown noise":
                return self.site("effect", dist.Normal(n.centre, n.width * unit))
            case "centred":
                return self.site("effect", dist.Normal(numpyro.sample("level", dist.Normal(n.centre, n.width)), close))
            case "not centred":
                level = numpyro.sample("level", dist.Normal(n.centre, n.width))
                return level + close * self.site("offset", dist.Normal())
            case "nested":
                level = self.site("level", dist.Normal(n.centre, n.width), (self.num_arms,))
                return self.site("effect", dist.Normal(level if self.layout in _ALONG_ARMS else level[:, None], close))
            case "walk":
                return n.centre + self.site("walk", dist.GaussianRandomWalk(n.width, self.num_arms), batch)
            case "summed steps":
                return n.centre + jnp.cumsum(self.site("step", dist.Normal(0, n.width)), -1)
            case "process":
                law = dist.MultivariateNormal(jnp.full(self.num_arms, n.centre), self.kernel(jnp, n))
                return self.site("effect", law, batch)
        return n.centre + self.site("white", dist.Normal()) @ jnp.linalg.cholesky(self.kernel(jnp, n)).T

    def covariance(self, n):
        """Of the flattened cells, at unit noise."""
        each, arms = np.eye(math.prod(self.sizes)), np.arange(self.num_arms)
        match self.prior:
            case "independent" | "unknown noise":
                return n.width**2 * each
            case "centred" | "not centred":
                return n.width**2 * (1 + n.ratio**2 * each)
            case "nested":
                arm = np.indices(self.sizes)[int(self.layout in _ALONG_ARMS)].ravel()
                return n.width**2 * ((arm[:, None] == arm) + n.ratio**2 * each)
        along = self.kernel(np, n) if "process" in self.prior else n.width**2 * (np.minimum.outer(arms, arms) + 1)
        return np.kron(np.eye(len(each) // len(arms)), along)

    def body(self, arm, x, n, reward):
        unit = 1.0
        if self.prior == "unknown noise":
            unit = jnp.sqrt(numpyro.sample("variance", dist.InverseGamma(n.shape, n.shape)))
        loc = self.effects(n, unit)[self.index(arm, x)]
        self.declare(loc, n)
        numpyro.sample("reward", GAUSSIAN_REWARDS[self.reward][0](loc, unit * self.amount(x, n)), obs=reward)

    def trial(self, seed):
        rng, (_, bend, own_mean) = np.random.default_rng([3, seed]), GAUSSIAN_REWARDS[self.reward]
        centre, width, noise = gaussian_scales(rng, self.reward)
        rows, actions, noise = self.designs(rng, noise)
        ranges = {"ratio": (0.01, 1.5), "length": (0.3, 10), "jitter": (1e-6, 0.1), "shape": (4, 30)}
        numbers = {name: log_uniform(rng, *ends) for name, ends in ranges.items()}
        n = SimpleNamespace(**all_single(numbers | {"centre": centre, "width": width, "amount": noise}))
        root, cells = np.linalg.cholesky(self.covariance(n)), self.cells(rows)
        truth = n.centre + root @ rng.normal(size=len(root))
        seen = rng.normal(truth[cells], rows.amount)
        # Least squares in the prior's normal scores.
        design = np.r_[root[cells] / rows.amount[:, None], np.eye(len(root))]
        target = np.r_[(seen - n.centre) / rows.amount, np.zeros(len(root))]
        basis, triangle = np.linalg.qr(design)
        spread = root @ np.linalg.inv(triangle)
        means, sds, standard = n.centre + spread @ (basis.T @ target), np.linalg.norm(spread, axis=1), stats.norm()
        if self.prior == "unknown noise":
            freedom, misfit = 2 * n.shape + len(seen), np.square(target - basis @ (basis.T @ target)).sum()
            standard = stats.t(freedom, scale=np.sqrt((2 * n.shape + misfit) / freedom))
        scores, weights = on_a_line(standard)
        latents = [(means[cell] + sds[cell] * scores, weights) for cell in self.cells(actions)]
        numbers = vars(n) | all_single(value_numbers(rng, truth[self.cells(actions)[0]], 4 * width))
        usual = "process" not in self.prior or n.jitter > 1e-5
        return self.posed(rng, numbers, rows, bend(seen), actions, latents, own_mean, usual)
