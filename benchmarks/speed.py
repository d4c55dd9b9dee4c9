"""Time a round of jaxbandits beside NumPy, SciPy and Numba, on one core, and check that the regrets agree.

Each time is the best of three warm calls. Exits 1 if a ratio is under its floor or the regrets differ.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

HORIZON = 2000


def timed(study: Callable[[], Any]) -> tuple[float, float, float]:
    """Nanoseconds a round, mean regret, and its standard error."""
    regret, fastest = study(), float("inf")
    for _ in range(3):
        began = time.perf_counter()
        study()
        fastest = min(fastest, time.perf_counter() - began)
    return 1e9 * fastest / (HORIZON * len(regret)), regret.mean(), regret.std(ddof=1) / len(regret) ** 0.5


def pin_to_one_core() -> None:
    """Call it before the imports, which size their thread pools."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    else:
        print("This system cannot pin a process to one core, so the ratios may flatter jaxbandits.")


def main() -> int:
    pin_to_one_core()
    import baselines
    import jax
    import numba
    import numpy as np

    import jaxbandits as jb

    means = np.repeat([0.1, 0.05, 0.02, 0.01], [1, 3, 3, 3])
    rng = np.random.default_rng(1)
    theta, actions = rng.normal(size=10), rng.normal(scale=0.1**0.5, size=(20, 10))
    compiled = numba.njit(baselines.scalar_thompson, fastmath=True)

    def ours(env: jb.Env, policy: jb.Policy) -> tuple[float, float, float]:
        return timed(lambda: jb.simulate(env, policy, horizon=HORIZON, num_runs=1024, progress=False).regret[:, -1])

    arms, model = jb.envs.Bernoulli(means), jb.models.beta_bernoulli
    thompson, bayes_ucb = ours(arms, jb.policies.ThompsonSampling(model)), ours(arms, jb.policies.BayesUCB(model))
    linear = ours(jb.envs.Linear(theta, actions), jb.policies.ThompsonSampling(jb.models.linear_regression))
    rows = [
        ("Thompson, NumPy", thompson, lambda: baselines.numpy_thompson(means, HORIZON, 512), 2),
        ("Thompson, Numba", thompson, lambda: compiled(np.random.default_rng(1), means, HORIZON, 512), 1),
        ("Bayes-UCB, SciPy", bayes_ucb, lambda: baselines.scipy_bayes_ucb(means, HORIZON, 64), 10),
        ("Linear, NumPy", linear, lambda: baselines.numpy_linear_thompson(theta, actions, HORIZON, 128), 1),
    ]
    print(f"jax {jax.__version__}, {jax.default_backend()}; nanoseconds a round")
    print(f"{'':18}{'ours':>7}{'theirs':>8}{'ratio':>7}{'floor':>7}   regrets")
    failures = 0
    for name, (cost, regret, stderr), rival, floor in rows:
        rival_cost, rival_regret, rival_stderr = timed(rival)
        agree = abs(regret - rival_regret) <= 4 * np.hypot(stderr, rival_stderr)
        failures += not agree or rival_cost < floor * cost
        regrets = f"{regret:.1f} ± {stderr:.1f}, {rival_regret:.1f} ± {rival_stderr:.1f}{'' if agree else ' DIFFER'}"
        print(f"{name:18}{cost:7.0f}{rival_cost:8.0f}{rival_cost / cost:7.1f}{floor:7}   {regrets}", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
