"""Time KL-UCB beside pymab's, a round of the other regret policies, and the plans, on one core.

    python benchmarks/policies.py PYTHON_WITH_PYMAB

Exits 1 if KL-UCB is under 60 times as fast as pymab's, or their regrets differ.
"""

import json
import math
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from speed import HORIZON, pin_to_one_core, timed

MEANS = [0.1, 0.05, 0.05, 0.05, 0.02, 0.02, 0.02, 0.01, 0.01, 0.01]
FLOOR = 60


def seconds(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def main(peer_python: str) -> int:
    pin_to_one_core()
    import jaxbandits as jb

    arms, model, family, policies = (
        jb.envs.Bernoulli(MEANS),
        jb.models.beta_bernoulli,
        jb.families.Bernoulli(),
        jb.policies,
    )

    def ours(policy: jb.Policy, num_runs: int = 1024, env: jb.Env = arms) -> tuple[float, float, float]:
        return timed(lambda: jb.simulate(env, policy, horizon=HORIZON, num_runs=num_runs, progress=False).regret[:, -1])

    cost, regret, stderr = ours(policies.KLUCB(family, c=3.0))  # pymab's default
    command = [
        peer_python,
        "-I",
        str(Path(__file__).with_name("pymab_peer.py")),
        *map(json.dumps, (MEANS, HORIZON, 64)),
    ]
    peer_cost, peer_regret, peer_stderr = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(f"KL-UCB: {cost:.0f} ns a round, pymab {peer_cost:.0f}: {peer_cost / cost:.0f} times (floor {FLOOR})")
    print(f"regrets {regret:.1f} ± {stderr:.1f} and {peer_regret:.1f} ± {peer_stderr:.1f}\n", flush=True)

    for name, plan in {
        "Bayes-optimal plan, two arms, T = 200": lambda: jb.planning.bayes_optimal(200),
        "Bayes-optimal plan, three arms, T = 50": lambda: jb.planning.bayes_optimal(50, 3),
        "FH-Gittins table, Bernoulli, T = 1,000": lambda: policies.FiniteHorizonGittins(model).prepare(
            jb.Task(2), 1000
        ),
        "FH-Gittins table, Gaussian, T = 1,000": lambda: policies.FiniteHorizonGittins(jb.models.gaussian).prepare(
            jb.Task(2), 1000
        ),
    }.items():
        print(f"{name:45}{seconds(plan):8.1f} s", flush=True)
    thompson = policies.ThompsonSampling(model)
    for name, study in {
        "UCB1": (policies.UCB1(),),
        "IMED": (policies.IMED(family),),
        "Gittins": (policies.Gittins(model, 0.99),),
        "IDS, integrated": (policies.InformationDirected(model), 128),
        "IDS, 256 draws": (policies.InformationDirected(model, num_samples=256), 16),
        "Thompson Sampling": (thompson,),
        "Thompson Sampling, rewards 100 rounds late": (thompson, 1024, jb.envs.Delayed(arms, 100)),
    }.items():
        print(f"{name:45}{ours(*study)[0]:8.0f} ns a round", flush=True)
    return int(peer_cost < FLOOR * cost or abs(regret - peer_regret) > 4 * math.hypot(stderr, peer_stderr))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
