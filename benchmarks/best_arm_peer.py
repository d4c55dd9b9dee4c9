"""Time the best-arm package, under its own Python, and print JSON. Arguments: the rule, delta, runs and the means."""

import json
import sys
import time

import numpy as np
from best_arm.algorithms.top_two import TopTwoBAI
from best_arm.algorithms.track_and_stop import DTracking, TrackAndStop
from best_arm.environment import BaseEnvironment
from best_arm.stopping_conditions import ChernoffStoppingCondition


def stopping_time(rule: str, delta: float, means: list[float]) -> int:
    env = BaseEnvironment.from_dict({"env_name": "bernoulli", "state": {"probs": means}})
    stop = ChernoffStoppingCondition("practice")  # the heuristic threshold
    if rule == "T3C":
        run = TopTwoBAI(env, delta, stopping_condition=stop, beta=0.5, leader_type="TS", challenger_type="TC")
    else:
        run = TrackAndStop(env, delta, tracker=DTracking(len(means)), stopping_condition=stop)
    return int(run.run()[1].sum())


if __name__ == "__main__":
    rule, delta, num_runs, *means = sys.argv[1:]
    np.random.seed(0)  # the package draws from the global generator
    began = time.perf_counter()
    times = [stopping_time(rule, float(delta), [float(mean) for mean in means]) for _ in range(int(num_runs))]
    print(json.dumps({"seconds": time.perf_counter() - began, "times": times}))
