"""Regret for each unit of log T, between 1e5 and 1e6 rounds, beside the Lai-Robbins constant."""

import numpy as np

import jaxbandits as jb
from jaxbandits import policies

PROBLEMS = {
    "Gaussian (0, 0.5, 1), sd 1": (jb.envs.Gaussian([0, 0.5, 1]), jb.models.gaussian),
    "Bernoulli (0.8, 0.9)": (jb.envs.Bernoulli([0.8, 0.9]), jb.models.beta_bernoulli),
}

for title, (env, model) in PROBLEMS.items():
    rules = {
        "Thompson Sampling": policies.ThompsonSampling(model),
        "Bayes-UCB": policies.BayesUCB(model),
        "KL-UCB": policies.KLUCB(env.family()),
        "UCB1": policies.UCB1(),
    }
    print(f"{title}: Lai-Robbins constant {(constant := jb.bounds.lai_robbins(env)):.3f}")
    for name, result in jb.compare(env, rules, horizon=10**6, num_runs=512, checkpoints=[10**5]).items():
        slopes = np.diff(result.regret.astype(float)).ravel() / np.log(10)
        mean, stderr = slopes.mean(), slopes.std(ddof=1) / len(slopes) ** 0.5
        print(f"  {name:18}{mean:7.2f} ± {stderr:.2f}, {mean / constant:.2f} times the constant", flush=True)
