"""Time `identify` on one core: beside Numba and the best-arm package, with `MixtureRatio`, and when stopping times
differ a hundredfold.

    python benchmarks/identify.py [PYTHON_WITH_BEST_ARM]

A time is that of a whole warm study, over the sum of its stopping times, so idle places in a batch count against it.
Exits 1 if a target is missed or the mean stopping times differ.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

if hasattr(os, "sched_setaffinity"):  # before the imports, which size their thread pools
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])

import jax
import jax.numpy as jnp
import numpy as np
import scalar_identify
import workloads
from scipy import stats

import jaxbandits as jb

MEANS, DELTA = np.array([0.5, 0.45, 0.43, 0.4]), 0.1
Timing = tuple[float, np.ndarray]  # nanoseconds a useful round, and the stopping times


def timed(study: Callable[[], np.ndarray]) -> Timing:
    times, fastest = study(), np.inf
    for _ in range(2):
        began = time.perf_counter()
        study()
        fastest = min(fastest, time.perf_counter() - began)
    return 1e9 * fastest / times.sum(), times


def ours(env: jb.Env, strategy: jb.Strategy, num_runs: int) -> Timing:
    return timed(lambda: jb.identify(env, strategy, num_runs=num_runs, progress=False).stopping_time)


def numba_loop(rule: str) -> Timing:
    return timed(lambda: scalar_identify.stopping_times(np.random.default_rng(0), MEANS, DELTA, 1000, rule == "T3C"))


def best_arm(python: str, rule: str) -> Timing:
    arguments = [Path(__file__).with_name("best_arm_peer.py"), rule, DELTA, 4, *MEANS]
    found = json.loads(subprocess.run([python, *map(str, arguments)], check=True, stdout=subprocess.PIPE).stdout)
    return 1e9 * found["seconds"] / sum(found["times"]), np.array(found["times"])


def against_peers(python: str | None) -> int:
    stop, failures = jb.stopping.LikelihoodRatio(jb.families.Bernoulli(), DELTA, threshold="heuristic"), 0
    print(f"{'':26}{'ours':>6}{'theirs':>10}{'ratio':>8}{'floor':>7}   mean stopping times")
    for strategy in (
        jb.strategies.track_and_stop(stop.family, DELTA, "heuristic"),
        jb.strategies.t3c(jb.models.beta_bernoulli, stop),
    ):
        cost, times = ours(jb.envs.Bernoulli(MEANS), strategy, 3000)
        rivals = [("Numba", numba_loop(strategy.name), 1)]
        if python:
            rivals.append(("best-arm", best_arm(python, strategy.name), 100))
        for name, (rival_cost, rival_times), floor in rivals:
            gap = abs(times.mean() - rival_times.mean())
            agree = gap <= 4 * times.std() * np.sqrt(1 / len(times) + 1 / len(rival_times))
            failures += not agree or rival_cost < floor * cost
            means = ", ".join(f"{each.mean():.0f} ± {stats.sem(each):.0f}" for each in (times, rival_times))
            figures = f"{cost:6.0f}{rival_cost:10.0f}{rival_cost / cost:8.1f}{floor:7}"
            print(f"{f'{strategy.name}, {name}':26}{figures}   {means}{'' if agree else ' DIFFER'}", flush=True)
    return failures


def with_mixtures() -> int:
    """Each pair takes turns. Thompson Sampling plays about as many rounds as the other's runs take.

    Its runs all end together, so that pair is compared by the rounds played, with those of idle places.
    """

    def cost(env: jb.Env, strategy: jb.Strategy, num_runs: int) -> float:
        def rounds() -> np.ndarray:
            found = jb.identify(env, strategy, num_runs=num_runs, progress=False)
            return np.array(found.rounds_played) if env is clicks else found.stopping_time

        return timed(rounds)[0]

    family, beta, logistic, failures = jb.families.Bernoulli(), jb.models.beta_bernoulli, workloads.LOGISTIC, 0
    mixture, directed, arms = jb.stopping.MixtureRatio, jb.strategies.dual_directed, jb.envs.Bernoulli(MEANS)
    clicks = jb.envs.FromModel(logistic, features=5**0.5 * workloads.ACTIONS, latents={"w": [1, -0.5, 0.3, 0, 0.5]})
    classic = arms, jb.strategies.track_and_stop(family), 2048
    thompson = clicks, jb.Strategy(jb.policies.ThompsonSampling(logistic), jb.stopping.Budget(700)), 64
    pairs = {
        "Tracking, Bernoulli": ((arms, jb.Strategy(jb.policies.Tracking(family), mixture(family)), 2048), classic),
        "Dual-directed, Bernoulli": ((arms, directed(beta, mixture(beta)), 2048), classic),
        "Dual-directed, logistic": ((clicks, directed(logistic, mixture(logistic)), 64), thompson),
    }
    print("\nWith MixtureRatio; a round; that of Track-and-Stop, or of Thompson Sampling; ratio (at most 2)")
    for name, pair in pairs.items():
        own, other = np.min([[cost(*study) for study in pair] for _ in range(2)], 0)
        print(f"{name:28}{own:6.0f}{other:7.0f}{own / other:6.2f}", flush=True)
        failures += own > 2 * other
    return failures


class DrawnLength(jb.StoppingRule):
    """Stops each run at a length drawn from a list, so that studies differ in nothing but their spread."""

    lengths: Any

    def init(self, key: jax.Array, task: jb.Task) -> jax.Array:
        return jax.random.choice(key, self.lengths)

    def should_stop(self, state: jax.Array, round: jb.policies.Round) -> jax.Array:
        return round.t >= state


def with_uneven_runs() -> int:
    def cost(lengths: np.ndarray) -> float:
        strategy = jb.Strategy(jb.policies.Tracking(jb.families.Bernoulli()), DrawnLength(jnp.asarray(lengths, int)))
        return ours(jb.envs.Bernoulli(MEANS), strategy, 4096)[0]

    even = cost(np.full(100, 5000))
    print(f"\nStopping times; a useful round; over the {even:.0f} ns of runs that all stop at 5,000 (at most 2)")
    spreads = {
        "log-uniform, 300 to 30,000": np.geomspace(300, 30_000, 100),
        "half 100, half 10,000": np.repeat([100, 10_000], 50),
        "99% 3,000, 1% 300,000": np.repeat([3000, 300_000], [99, 1]),
    }
    ratios = {name: cost(lengths) / even for name, lengths in spreads.items()}
    for name, ratio in ratios.items():
        print(f"{name:28}{ratio * even:6.0f}{ratio:6.2f}")
    return sum(ratio > 2 for ratio in ratios.values())


def with_many_arms() -> None:
    cost, _ = ours(jb.envs.Bernoulli(np.linspace(0.1, 0.5, 9250)), jb.strategies.sequential_halving(130_000), 2)
    print(f"\nSequential Halving among 9,250 arms: {cost:.0f}")


if __name__ == "__main__":
    print(f"jax {jax.__version__}, {jax.default_backend()}; nanoseconds a useful round")
    misses = against_peers(sys.argv[1] if sys.argv[1:] else None) + with_mixtures() + with_uneven_runs()
    with_many_arms()
    sys.exit(int(misses > 0))
