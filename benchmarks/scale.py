"""Look for cliffs, and try two cores and very large studies. Each part has a process of its own.

    python benchmarks/scale.py [cliffs | twins | cores | large]

Exits 1 if Thompson Sampling loses to NumPy at any size, a user's policy is 20% slower than its built-in twin, two cores
are under 1.7 times as fast as one, or a large study miscounts or takes 2 GB.
"""

import functools
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from speed import pin_to_one_core

MEANS = [0.1, 0.05, 0.05, 0.05, 0.02, 0.02, 0.02, 0.01, 0.01, 0.01]


def fastest(*studies: Callable[[], Any], calls: int = 4) -> list[float]:
    """Each one's best seconds. They take turns, so that a busy spell slows all alike."""
    best = [float("inf")] * len(studies)
    for _ in range(calls):
        for index, study in enumerate(studies):
            began = time.perf_counter()
            study()
            best[index] = min(best[index], time.perf_counter() - began)
    return best


def thompson(means: Any, horizon: int, num_runs: int) -> Any:
    import jaxbandits as jb

    policy = jb.policies.ThompsonSampling(jb.models.beta_bernoulli)
    return jb.simulate(jb.envs.Bernoulli(means), policy, horizon=horizon, num_runs=num_runs, progress=False)


def cliffs() -> bool:
    pin_to_one_core()
    import baselines
    import numpy as np

    worst = float("inf")
    print("Times NumPy's speed")
    for num_arms, counts in {
        2: (3, 37, 1001),
        3: (3, 37, 1001),
        10: (3, 37, 1001),
        100: (3, 37, 1001),
        10_000: (3, 37),
    }.items():
        cells = []
        for num_runs in counts:
            size = np.linspace(0.1, 0.5, num_arms), int(np.clip(1e7 / num_arms / num_runs, 50, 10_000)), num_runs
            ours, theirs = fastest(
                lambda size=size: thompson(*size), lambda size=size: baselines.numpy_thompson(*size), calls=3
            )
            worst = min(worst, theirs / ours)
            cells.append(f"{num_runs:5,} runs {theirs / ours:4.1f}")
        print(f"{num_arms:6,} arms", *cells, sep="   ", flush=True)
    return worst > 1


def twins() -> bool:
    pin_to_one_core()
    import jax.numpy as jnp
    from jax.scipy.special import ndtri

    import jaxbandits as jb

    class Thompson(jb.policies.BayesianPolicy):
        def scores(self, state, key, round):
            return state.draw(key, round.x)

    class BayesUCB(jb.policies.BayesianPolicy):
        def scores(self, state, key, round):
            return state.quantile(-ndtri(jnp.minimum(1 / round.t, 0.5)), round.x)

    class UCB1(jb.Policy):
        def scores(self, state, key, round):
            count = round.tally.observed
            return jnp.where(count == 0, jnp.inf, round.tally.means + jnp.sqrt(2 * jnp.log(round.t) / count))

    model, arms, worst = jb.models.beta_bernoulli, jb.envs.Bernoulli(MEANS), 0.0
    pairs = {
        "Thompson Sampling": (Thompson(model), jb.policies.ThompsonSampling(model)),
        "Gaussian Thompson Sampling": (Thompson(jb.models.gaussian), jb.policies.ThompsonSampling(jb.models.gaussian)),
        "Bayes-UCB": (BayesUCB(model), jb.policies.BayesUCB(model)),
        "UCB1": (UCB1(), jb.policies.UCB1()),
    }
    for name, pair in pairs.items():
        play = functools.partial(jb.simulate, arms, progress=False)
        studies = (functools.partial(play, policy, horizon=horizon) for horizon in (2000, 20_000) for policy in pair)
        own, built_in, own_long, built_in_long = fastest(*studies, calls=5)
        worst = max(worst, own / built_in)
        print(
            f"A user's {name} takes {own / built_in:.2f} times as long as the built-in, or "
            f"{1e3 * (own - built_in):.0f} ms more; with ten times the horizon, {own_long / built_in_long:.2f} times",
            flush=True,
        )
    return worst <= 1.2


def on_cores(count: str) -> bool:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(count)])
    import jaxbandits as jb

    arms, strategy = (
        jb.envs.Bernoulli([0.5, 0.45, 0.43, 0.4]),
        jb.strategies.track_and_stop(jb.families.Bernoulli(), threshold="heuristic"),
    )
    studies = lambda: thompson(MEANS, 10_000, 1000), lambda: jb.identify(arms, strategy, num_runs=3000, progress=False)
    for line in sys.stdin:
        studies[int(line)]()
        print(flush=True)
    return True


def cores() -> bool:
    """XLA sizes its threads when it starts, so each number of cores has a process, and those take turns."""

    def play(process: Any, study: int) -> None:
        print(study, file=process.stdin, flush=True)
        if not process.stdout.readline():
            sys.exit("A study failed.")

    def start(count: str) -> Any:
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, __file__, "on_cores", count], stdin=pipe, stdout=pipe, text=True)

    with start("1") as first, start("2") as second:
        turns = (functools.partial(play, process, study) for study in (0, 1) for process in (first, second))
        times = fastest(*turns, calls=10)
    one, two = times[::2], times[1::2]
    for name, slow, fast in zip(("simulate", "identify"), one, two, strict=True):
        print(f"{name}: {slow:.2f} s on one core and {fast:.2f} s on two, {slow / fast:.2f} times", flush=True)
    return all(slow >= 1.7 * fast for slow, fast in zip(one, two, strict=True))


def one_large(horizon: str, num_runs: str) -> bool:
    import numpy as np

    began = time.perf_counter()
    found = thompson(MEANS, int(horizon), int(num_runs))
    seconds, right = time.perf_counter() - began, (found.pulls.sum(1) == int(horizon)).all()
    right &= np.allclose(found.regret[:, -1], found.pulls @ (max(MEANS) - np.array(MEANS)), rtol=1e-5)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    counts = "pulls and regrets add up" if right else "COUNTS ARE WRONG"
    print(f"{int(num_runs):,} runs of {int(horizon):,} rounds: {seconds:.0f} s, {megabytes:,.0f} MB; {counts}")
    return right and megabytes < 2000


def large() -> bool:
    return succeed(("one_large", "1000", "1000000"), ("one_large", "10000000", "100"))


def succeed(*parts: tuple[str, ...]) -> bool:
    return not sum(abs(subprocess.run([sys.executable, __file__, *part]).returncode) for part in parts)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:] or [None]
    sys.exit(not (globals()[name](*arguments) if name else succeed(("cliffs",), ("twins",), ("cores",), ("large",))))
