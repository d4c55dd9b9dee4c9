"""What several outcomes, discrete latents and a learnt prior cost, on one core.

    python benchmarks/richer_models.py [FOLDER]

With a folder that holds upworthy_clicks.csv and upworthy_impressions.csv, `fit_prior` is set beside SciPy on those.
Exits 1 if `checkout` costs over six rounds of Beta-Bernoulli, or `fit_prior` over ten times SciPy or 1% from it.
"""

import functools
import runpy
import sys
import time
from pathlib import Path

from speed import pin_to_one_core

pin_to_one_core()

import numpy as np  # noqa: E402
import numpyro  # noqa: E402
import numpyro.distributions as dist  # noqa: E402
import pandas as pd  # noqa: E402
from scale import fastest  # noqa: E402
from scipy import optimize, special  # noqa: E402

import jaxbandits as jb  # noqa: E402

ARMS, HORIZON = 10, 1000


def gallery(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "models" / f"{name}.py"))[name]


def inert(arm, num_arms, reward=None):
    with numpyro.plate("arms", num_arms):
        active, effect = numpyro.sample("active", dist.Bernoulli(0.3)), numpyro.sample("effect", dist.Normal(0, 1))
    numpyro.sample("reward", dist.Normal((active * effect)[arm], 1), obs=reward)


def headlines(arm, x, num_arms, reward=None, alpha=1.0, beta=1.0):
    rate = numpyro.sample("rate", dist.Beta(alpha, beta).expand([num_arms]))
    numpyro.sample("reward", dist.Binomial(x[:, 0], rate[arm]), obs=reward)


def rounds() -> bool:
    cases = {"Beta-Bernoulli": (jb.models.beta_bernoulli, 2048), "inert arms": (inert, 1024)}
    cases |= {
        name: (gallery(name), runs) for name, runs in [("checkout", 1024), ("pricing", 64), ("dose_toxicity", 64)]
    }

    def play(model, runs):
        env, policy = jb.envs.FromModel(model, ARMS), jb.policies.ThompsonSampling(model)
        jb.simulate(env, policy, horizon=HORIZON, num_runs=runs, progress=False)

    seconds = fastest(*(functools.partial(play, *case) for case in cases.values()))
    costs = {name: spent / runs / HORIZON for (name, (_, runs)), spent in zip(cases.items(), seconds, strict=True)}
    for name, cost in costs.items():
        print(f"{name:15} {cost * 1e6:7.2f} us a round, {cost / costs['Beta-Bernoulli']:6.1f} times Beta-Bernoulli")
    return costs["checkout"] <= 6 * costs["Beta-Bernoulli"]


def learnt_prior(folder: Path) -> bool:
    clicks, shown = (
        pd.read_csv(folder / f"upworthy_{name}.csv", index_col=0).to_numpy() for name in ("clicks", "impressions")
    )
    tests = [
        {"arm": np.arange((n > 0).sum()), "x": n[n > 0, None], "reward": y[n > 0], "num_arms": (n > 0).sum()}
        for y, n in zip(clicks, shown, strict=True)
    ]
    wins, losses, found = clicks[shown > 0], (shown - clicks)[shown > 0], {}

    def ours():
        learnt = jb.fit_prior(headlines, tests, learn=("alpha", "beta")).hyperparameters
        found["fit_prior"] = np.array([learnt["alpha"], learnt["beta"]])

    def scipy():
        def loss(logs):
            a, b = np.exp(logs)
            return len(wins) * special.betaln(a, b) - special.betaln(a + wins, b + losses).sum()

        found["SciPy"] = np.exp(optimize.minimize(loss, [0.0, 0.0], method="L-BFGS-B").x)

    began = time.perf_counter()
    ours()
    print(f"fit_prior's first call on {len(tests):,} tests: {time.perf_counter() - began:.0f} s")
    seconds = fastest(ours, scipy)
    for (name, (a, b)), spent in zip(found.items(), seconds, strict=True):
        print(f"{name:10} Beta({a:.4f}, {b:.3f}) in {spent:.3f} s, {spent / seconds[1]:.1f} times SciPy")
    return seconds[0] <= 10 * seconds[1] and np.allclose(*found.values(), rtol=0.01)


if __name__ == "__main__":
    raise SystemExit(not all([rounds(), *(learnt_prior(Path(folder)) for folder in sys.argv[1:])]))
