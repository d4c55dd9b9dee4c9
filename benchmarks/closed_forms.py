"""Time Thompson Sampling on users' own closed forms, beside NumPy that is derived by hand and vectorised over runs.

    python benchmarks/closed_forms.py [NAME...]

Both play problems from the model's prior, on one core. Bayes-UCB is timed too. Exits 1 if the library is the slower, if
the regrets differ by over four standard errors, or if Bayes-UCB costs over five times Thompson Sampling.
"""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from speed import pin_to_one_core

pin_to_one_core()  # before the imports, which size their thread pools

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
import numpyro  # noqa: E402
import numpyro.distributions as dist  # noqa: E402
from numpyro import sample  # noqa: E402

import jaxbandits as jb  # noqa: E402

K, HORIZON, WIDTH = 10, 500, 200
KERNEL = np.exp(-(np.subtract.outer(np.arange(K), np.arange(K)) ** 2) / 8) + 0.01 * np.eye(K)

# A hand-made bandit is a generator. Each round it gives every run's true means and scores, and is sent the arms.
Bandit = Callable[[np.random.Generator, np.ndarray], Any]


def stars(arm: Any, num_arms: int, reward: Any = None) -> None:
    shares = sample("shares", dist.Dirichlet(jnp.ones(5)).expand([num_arms]))
    numpyro.deterministic("mean_reward", shares[arm] @ jnp.arange(5.0))
    sample("reward", dist.Categorical(shares[arm]), obs=reward)


def stars_by_hand(rng: np.random.Generator, runs: np.ndarray) -> Any:
    shares, counts, values = rng.dirichlet(np.ones(5), (len(runs), K)), np.ones((len(runs), K, 5)), np.arange(5.0)
    means, below = shares @ values, shares.cumsum(-1)[..., :-1]
    while True:
        drawn = rng.standard_gamma(counts)
        arm = yield means, drawn @ values / drawn.sum(-1)
        counts[runs, arm, (below[runs, arm] < rng.random((len(runs), 1))).sum(1)] += 1


def segments(arm: Any, x: Any, num_arms: int, reward: Any = None) -> None:
    rate = sample("rate", dist.Beta(1, 3).expand([3, num_arms]))
    sample("reward", dist.Bernoulli(rate[x[:, 0].astype(int), arm]), obs=reward)


def segments_by_hand(rng: np.random.Generator, runs: np.ndarray) -> Any:
    a, b = np.ones((len(runs), 3, K)), np.full((len(runs), 3, K), 3.0)
    rate = rng.beta(a, b)
    while True:
        here = runs, rng.integers(3, size=len(runs))
        cell = *here, (yield rate[here], rng.beta(a[here], b[here]))
        won = rng.random(len(runs)) < rate[cell]
        a[cell] += won
        b[cell] += ~won


def tries(arm: Any, num_arms: int, reward: Any = None) -> None:
    sample("reward", dist.Geometric(sample("p", dist.Beta(6, 6).expand([num_arms]))[arm]), obs=reward)


def tries_by_hand(rng: np.random.Generator, runs: np.ndarray) -> Any:
    a, b = np.full((2, len(runs), K), 6.0)
    means = 1 / (p := rng.beta(a, b)) - 1
    while True:
        arm = yield means, -rng.beta(a, b)
        a[runs, arm] += 1
        b[runs, arm] += rng.geometric(p[runs, arm]) - 1


def exposure(arm: Any, x: Any, num_arms: int, reward: Any = None) -> None:
    sample("reward", dist.Poisson(x[:, 0] * sample("rate", dist.Gamma(2, 2).expand([num_arms]))[arm]), obs=reward)


def exposure_by_hand(rng: np.random.Generator, runs: np.ndarray) -> Any:
    a, b = np.full((2, len(runs), K), 2.0)
    rate = rng.standard_gamma(a) / b
    while True:
        size = 0.5 + rng.random(len(runs))
        arm = yield size[:, None] * rate, rng.standard_gamma(a) / b
        a[runs, arm] += rng.poisson(size * rate[runs, arm])
        b[runs, arm] += size


def spend(arm: Any, num_arms: int, reward: Any = None) -> None:
    sample("reward", dist.LogNormal(sample("size", dist.Normal(0, 0.5).expand([num_arms]))[arm], 1), obs=reward)


def spend_by_hand(rng: np.random.Generator, runs: np.ndarray) -> Any:
    size, total, precision = rng.normal(0, 0.5, (len(runs), K)), np.zeros((len(runs), K)), np.full((len(runs), K), 4.0)
    means = np.exp(size + 0.5)
    while True:
        arm = yield means, total / precision + rng.standard_normal(total.shape) / np.sqrt(precision)
        total[runs, arm] += rng.normal(size[runs, arm])
        precision[runs, arm] += 1


def centred(arm: Any, num_arms: int, reward: Any = None) -> None:
    effect = sample("effect", dist.Normal(sample("centre", dist.Normal(0, 1)), 0.3).expand([num_arms]))
    sample("reward", dist.Normal(effect[arm], 1), obs=reward)


def centred_by_hand(rng: np.random.Generator, runs: np.ndarray) -> Any:
    means, (total, count) = (
        rng.normal(rng.normal(size=(len(runs), 1)), 0.3, (len(runs), K)),
        np.zeros((2, len(runs), K)),
    )
    while True:
        share = 1 / (1 + 0.09 * count)
        precision = 1 + (share * count).sum(1, keepdims=True)
        centre = rng.normal((share * total).sum(1, keepdims=True) / precision, precision**-0.5)
        arm = yield means, share * (centre + 0.09 * total) + 0.3 * np.sqrt(share) * rng.standard_normal(total.shape)
        total[runs, arm] += rng.normal(means[runs, arm])
        count[runs, arm] += 1


def smooth(arm: Any, num_arms: int, reward: Any = None) -> None:
    sample("reward", dist.Normal(sample("f", dist.MultivariateNormal(jnp.zeros(K), KERNEL))[arm], 1), obs=reward)


def smooth_by_hand(rng: np.random.Generator, runs: np.ndarray) -> Any:
    """Potter's update of a square root of the covariance."""
    root, mean = np.tile(np.linalg.cholesky(KERNEL), (len(runs), 1, 1)), np.zeros((len(runs), K))
    means = rng.standard_normal(mean.shape) @ root[0].T
    while True:
        arm = yield means, mean + np.einsum("rij,rj->ri", root, rng.standard_normal(mean.shape))
        row = root[runs, arm]
        gain, variance = np.einsum("rij,rj->ri", root, row), 1 + (row * row).sum(1)
        mean += gain * ((rng.normal(means[runs, arm]) - mean[runs, arm]) / variance)[:, None]
        root -= (gain / (variance + np.sqrt(variance))[:, None])[:, :, None] * row[:, None]


def wide_by_hand(rng: np.random.Generator, runs: np.ndarray) -> Any:
    """Sherman and Morrison's update, in float64."""
    weights, mean = rng.standard_normal((len(runs), K, WIDTH)), np.zeros((len(runs), K, WIDTH))
    covariance = np.tile(np.eye(WIDTH), (len(runs), K, 1, 1))
    while True:
        x = rng.standard_normal((len(runs), WIDTH, 1)) / WIDTH**0.5
        gain = (covariance @ x[:, None])[..., 0]
        means, guess, variance = ((part @ x)[..., 0] for part in (weights, mean, gain))
        arms = yield means, rng.normal(guess, np.sqrt(variance))
        for here in zip(runs, arms, strict=True):
            step = gain[here] / (1 + variance[here])
            mean[here] += step * (rng.normal(means[here]) - guess[here])
            covariance[here] -= np.outer(step, gain[here])


class Study(NamedTuple):
    model: Any
    by_hand: Bandit
    features: Any = None
    num_runs: int = 1024


STUDIES = {
    "stars": Study(stars, stars_by_hand),
    "segments": Study(segments, segments_by_hand, lambda key: jax.random.randint(key, (1,), 0, 3).astype(float)),
    "geometric": Study(tries, tries_by_hand),
    "exposure": Study(exposure, exposure_by_hand, lambda key: 0.5 + jax.random.uniform(key, (1,))),
    "log-normal": Study(spend, spend_by_hand),
    "centred": Study(centred, centred_by_hand),
    "process": Study(smooth, smooth_by_hand),
    "wide": Study(
        jb.models.per_arm_regression, wide_by_hand, lambda key: jax.random.normal(key, (WIDTH,)) / WIDTH**0.5, 8
    ),
}


def by_hand(study: Study) -> np.ndarray:
    runs, regret = np.arange(study.num_runs), np.zeros(study.num_runs)
    bandit, arm = study.by_hand(np.random.default_rng(0), runs), None
    for _ in range(HORIZON):
        means, scores = bandit.send(arm)
        arm = scores.argmax(1)
        regret += means.max(1) - means[runs, arm]
    return regret


def by_library(study: Study, policy: type) -> np.ndarray:
    env = jb.envs.FromModel(study.model, K, study.features)
    return jb.simulate(env, policy(study.model), horizon=HORIZON, num_runs=study.num_runs, progress=False).regret[:, -1]


def timed(play: Callable[..., np.ndarray], *arguments: Any) -> tuple[float, np.ndarray]:
    """The microseconds of a round, in the best of three calls."""
    times = []
    for _ in range(3):
        began, regret = time.process_time(), play(*arguments)
        times.append(time.process_time() - began)
    return 1e6 * min(times) / len(regret) / HORIZON, regret


def main() -> int:
    failures = 0
    print(f"{'':12}{'ours (us)':>10}{'NumPy':>9}{'ratio':>7}{'regret':>9}{'NumPy':>8}{'z':>6}{'Bayes-UCB / ours':>18}")
    for name in sys.argv[1:] or STUDIES:
        ours, regret = timed(by_library, STUDIES[name], jb.policies.ThompsonSampling)
        (theirs, wanted), ucb = timed(by_hand, STUDIES[name]), timed(by_library, STUDIES[name], jb.policies.BayesUCB)[0]
        z = (regret.mean() - wanted.mean()) / np.sqrt((regret.var(ddof=1) + wanted.var(ddof=1)) / len(regret))
        failures += ours > theirs or abs(z) > 4 or ucb > 5 * ours
        regrets = f"{regret.mean():9.1f}{wanted.mean():8.1f}{z:6.1f}"
        print(f"{name:12}{ours:10.2f}{theirs:9.2f}{theirs / ours:7.1f}{regrets}{ucb / ours:18.1f}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
