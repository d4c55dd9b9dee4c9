"""pymab's KL-UCB, run in its own environment. Prints nanoseconds a round, mean regret and its standard error."""

import json
import sys
import time

import numpy as np
import pymab
from pymab.distributions import BernoulliReward
from pymab.policies import KLUCBPolicy

means, horizon, num_runs = (json.loads(argument) for argument in sys.argv[1:])
fastest = float("inf")
for _ in range(3):
    study = pymab.Experiment(
        environment=pymab.BanditEnvironment(np.array(means), BernoulliReward()),
        policies={"kl-ucb": KLUCBPolicy(n_arms=len(means))},
        config=pymab.ExperimentConfig(horizon, num_runs, seed=0, backend="rust"),
    )
    began = time.perf_counter()
    result = study.run()
    fastest = min(fastest, time.perf_counter() - began)
regret = result.cumulative_regret_by_replicate[:, -1].ravel()
print(json.dumps([1e9 * fastest / (horizon * num_runs), regret.mean(), regret.std(ddof=1) / num_runs**0.5]))
