"""Does the right model pay? Each is set against a simpler rival whose prior is matched to it by moments.

    python benchmarks/right_model.py [FOLDER]

With a folder that holds upworthy_clicks.csv and upworthy_impressions.csv, the hierarchy plays and predicts those too.
"""

import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special, stats

import jaxbandits as jb

POLICIES = jb.policies.ThompsonSampling, jb.policies.BayesUCB
GALLERY = Path(__file__).parents[1] / "models"
revenue = runpy.run_path(str(GALLERY / "revenue.py"))["revenue"]
hierarchical_clicks = runpy.run_path(str(GALLERY / "hierarchical_clicks.py"))["hierarchical_clicks"]


def matched_gaussian(log_sd: float = 1.2) -> jb.Model:
    """The same mean and variance of an arm's value as `revenue` has, and the same mean variance of its rewards."""
    buys, spend = stats.beta(3, 17), stats.lognorm(0.5, scale=np.exp(3))
    mean = buys.mean() * spend.mean() * np.exp(log_sd**2 / 2)
    mean_square = buys.moment(2) * spend.moment(2) * np.exp(log_sd**2)
    reward_square = buys.mean() * spend.moment(2) * np.exp(2 * log_sd**2)
    prior_sd, noise_sd = np.sqrt([mean_square - mean**2, reward_square - mean_square])
    return jb.Model(jb.models.gaussian, prior_mean=mean, prior_sd=prior_sd, noise_sd=noise_sd)


def matched_beta() -> jb.Model:
    """Independent arms whose rates have the same mean and variance as under `hierarchical_clicks`."""
    centre, spread, offset = np.random.default_rng(0).normal(size=(3, 1_000_000))
    rates = special.expit(centre - 3 + 0.5 * np.abs(spread) * offset)
    size = rates.mean() * (1 - rates.mean()) / rates.var() - 1
    return jb.Model(jb.models.beta_bernoulli, alpha=size * rates.mean(), beta=size * (1 - rates.mean()))


class Headlines(jb.envs.Env):
    """Each run takes one real test, whose observed click rates are its means."""

    rates: jax.Array

    def init(self, key: jax.Array) -> jax.Array:
        return jax.random.choice(key, self.rates)

    def offer(self, problem: jax.Array, key: jax.Array, t: jax.Array) -> jb.envs.Offer:
        return jb.envs.Offer(problem)

    def reward(self, problem: jax.Array, key: jax.Array, offer: jb.envs.Offer, arm: jax.Array) -> jax.Array:
        return jax.random.bernoulli(key, problem[arm]).astype(float)


def play(title: str, env: jb.envs.Env, policy: type, models: tuple[jb.Model, jb.Model], **study: int) -> None:
    found = jb.compare(env, {"rival": policy(models[0]), "right": policy(models[1])}, **{"horizon": 2000} | study)
    print(f"{title}, {policy.__name__}\n{found}\n", flush=True)


def upworthy(folder: Path, num_arms: int = 6, num_tests: int = 300) -> None:
    """Play the real tests. Then fit a random quarter of each one's impressions, and predict the rest."""
    clicks, shown = (
        pd.read_csv(folder / f"upworthy_{name}.csv", index_col=0).to_numpy(int) for name in ("clicks", "impressions")
    )
    tests = np.flatnonzero((shown > 0).sum(1) == num_arms)
    env = Headlines(jnp.asarray([clicks[test, shown[test] > 0] / shown[test, shown[test] > 0] for test in tests]))
    for policy in POLICIES:
        title = f"{len(tests)} Upworthy tests"
        play(title, env, policy, (matched_beta(), hierarchical_clicks), horizon=10_000, num_runs=256)
    rng, rival = np.random.default_rng(0), matched_beta()
    losses, spreads = [], []
    for test in tests[:num_tests]:
        order = rng.permutation(np.flatnonzero(shown[test]))  # the file sorts arms by their clicks
        wins, trials = clicks[test, order], shown[test, order]
        seen = trials // 4
        seen_wins = rng.hypergeometric(wins, trials - wins, seen)
        arm = np.repeat(np.tile(np.arange(num_arms), 2), np.r_[seen_wins, seen - seen_wins])
        rows = {"arm": arm, "reward": np.arange(len(arm)) < seen_wins.sum(), "num_arms": num_arms}
        rates = np.array([jb.fit(model, **rows).mean() for model in (rival, hierarchical_clicks)], float)
        losses.append(-stats.binom.logpmf(wins - seen_wins, trials - seen, rates).sum(1))
        spreads.append(np.mean((rates - (wins - seen_wins) / (trials - seen)) ** 2, axis=1))
    (independent, shared), gap = np.mean(losses, axis=0), np.diff(losses)[:, 0]
    print(f"Upworthy: the first {len(gap)} tests with {num_arms} headlines")
    print(f"held-out log loss a test: rival {independent:.2f}, hierarchy {shared:.2f}")
    print(
        f"paired difference {gap.mean():.2f} ± {stats.sem(gap):.2f}; the hierarchy wins {np.mean(gap < 0):.0%} of tests"
    )
    print(
        "error of the rates, in points: rival {:.3f}, hierarchy {:.3f}".format(*100 * np.mean(spreads, axis=0) ** 0.5)
    )


if __name__ == "__main__":
    for policy in POLICIES:
        env = jb.envs.FromModel(revenue, 5)
        play("Heavy-tailed revenue against a Gaussian", env, policy, (matched_gaussian(), revenue), num_runs=512)
        for num_arms, few in ((40, 256), (300, 64)):
            env, count = jb.envs.FromModel(hierarchical_clicks, num_arms), 512 if policy is POLICIES[0] else few
            title = f"Shared against independent priors, {num_arms} arms"
            play(title, env, policy, (matched_beta(), hierarchical_clicks), num_runs=count)
    if sys.argv[1:]:
        upworthy(Path(sys.argv[1]))
