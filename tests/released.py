"""The files that the first release wrote, and the policies and rules that they were written with.

`fixtures/released.tar.xz` comes from running this file with a checkout of that release, commit 47d13c1, first on
`PYTHONPATH`. Users hold such files, so never write the archive with later code.
"""

import dataclasses
import inspect
import io
import json
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import jaxbandits as jb
from jaxbandits import families, inference, models, policies, stopping

ARCHIVE = Path(__file__).parent / "fixtures" / "released.tar.xz"
ARMS, HORIZON = ["grid", "list", "cards"], 16
CLICKS, BERNOULLI, SDS = models.beta_bernoulli, families.Bernoulli(), [0.5, 1.0, 2.0]
LOG = {"arm": [0, 0, 1, 2, 2], "reward": [1, 0, 1, 0, 0]}


def own_model(arm, num_arms, reward=None):
    p = numpyro.sample("p", dist.Beta(2, 3).expand([num_arms]))
    numpyro.sample("reward", dist.Bernoulli(p[arm]), obs=reward)


def own_tail(t, num_arms):
    return -t / 4


def own_threshold(counts, delta):
    return 1 / delta


# One of each built-in class. These are functions, so that importing this file fits nothing.
POLICIES = {
    "BayesOptimal": lambda: policies.BayesOptimal(HORIZON),
    "BayesUCB": lambda: policies.BayesUCB(CLICKS, c=5.0),
    "EpsilonGreedy": lambda: policies.EpsilonGreedy(0.25),
    "ExploreThenCommit": lambda: policies.ExploreThenCommit(2),
    "FiniteHorizonGittins": lambda: policies.FiniteHorizonGittins(CLICKS),
    "FixedProportions": lambda: policies.FixedProportions([2, 1, 1]),
    "Gittins": lambda: policies.Gittins(CLICKS, 0.5),
    "Greedy": lambda: policies.Greedy(CLICKS),
    "IMED": lambda: policies.IMED(BERNOULLI),
    "InformationDirected": lambda: policies.InformationDirected(CLICKS),
    "JeffreysThompson": lambda: policies.JeffreysThompson(BERNOULLI),
    "KLUCB": lambda: policies.KLUCB(BERNOULLI, form="plus"),
    "LinUCB": lambda: policies.LinUCB(0.5, 2.0),
    "LUCB": lambda: policies.LUCB(BERNOULLI, 0.05),
    "MOSS": lambda: policies.MOSS(0.5, known_horizon=True),
    "RoundRobin": policies.RoundRobin,
    "ThompsonSampling": lambda: policies.ThompsonSampling(CLICKS),
    "TopTwo": lambda: policies.TopTwo(CLICKS),
    "Tracking": lambda: policies.Tracking(BERNOULLI),
    "UCB1": lambda: policies.UCB1(0.5),
    "Uniform": policies.Uniform,
}
RULES = {
    "Budget": lambda: stopping.Budget(20),
    "DifferenceOfMeans": lambda: stopping.DifferenceOfMeans(BERNOULLI),
    "Elimination": lambda: stopping.Elimination(stopping.SeparatedIntervals(BERNOULLI, threshold="sweeps")),
    "ExpectedLoss": lambda: stopping.ExpectedLoss(0.01, model=CLICKS),
    "LikelihoodRatio": lambda: stopping.LikelihoodRatio(BERNOULLI, 0.05, epsilon=0.125),
    "own-threshold": lambda: stopping.LikelihoodRatio(BERNOULLI, threshold=own_threshold),
    "PosteriorProbability": lambda: stopping.PosteriorProbability(model=CLICKS),
    "SeparatedIntervals": lambda: stopping.SeparatedIntervals(BERNOULLI, intervals="hoeffding"),
    "SequentialHalving": lambda: stopping.SequentialHalving(20),
    "SuccessiveRejects": lambda: stopping.SuccessiveRejects(20),
}


class Case(NamedTuple):
    """How one agent was made and used."""

    policy: Any
    x: Any = None
    stop: Any = None
    warm: bool = False
    arms: Any = ARMS

    def open(self, path, seed=None):
        return jb.Agent(self.policy(), self.arms, path, self.stop, seed, horizon=HORIZON)


def thompson(model, engine=None):
    return lambda: policies.ThompsonSampling(model, engine)


def fitted(model, x=None):
    return lambda: policies.ThompsonSampling(jb.fit(model, **LOG, x=x, num_arms=3))


ROWS = [[1.0, 0.0], [0.5, 0.5], [-0.25, 1.0]]
PLAYED = {name: Case(policy) for name, policy in POLICIES.items()} | {
    "LinUCB": Case(POLICIES["LinUCB"], x=ROWS),
    "fitted-beta": Case(fitted(CLICKS)),
    "hyperparameters": Case(thompson(jb.Model(models.gaussian, prior_mean=0.5, noise_sd=SDS))),
    "own-model": Case(thompson(own_model), arms=[7, 3, 5]),
    "linear-tail": Case(lambda: policies.BayesUCB(models.linear_regression, log_tail=policies.LinearTail(0.1)), ROWS),
    "context": Case(thompson(models.per_arm_regression), x=[1.0, -0.5]),
    "several-sds": Case(lambda: policies.KLUCB(families.Gaussian(SDS))),
    "top-two-without-a-model": Case(
        lambda: policies.TopTwo(None, "adaptive", leader="empirical", challenger="penalised-cost", family=BERNOULLI)
    ),
    "cumulative": Case(lambda: policies.Tracking(BERNOULLI, "cumulative")),
    "stopping-rule": Case(policies.RoundRobin, stop=stopping.LikelihoodRatio(BERNOULLI)),
    "warm-start": Case(thompson(CLICKS), warm=True),
}
# These files hold only settings, which is enough to show that each part is still recognised.
ENGINES = ["Auto", "Exact", "Grid", "Laplace", "NUTS", "SMC", "SVI"]
MODELS = ["beta_binomial", "gamma_exponential", "gamma_poisson", "gaussian", "normal_inverse_gamma"]
MODELS += ["hybrid_regression", "per_arm_logistic"]
UNPLAYED = {
    **{name: Case(thompson(CLICKS, getattr(inference, name)())) for name in ENGINES},
    **{name: Case(thompson(getattr(models, name))) for name in MODELS},
    "fitted-gaussian": Case(fitted(models.gaussian)),
    "fitted-gamma": Case(fitted(models.gamma_poisson)),
    "fitted-unknown-noise": Case(fitted(models.normal_inverse_gamma)),
    "fitted-regression": Case(fitted(models.linear_regression, x=[[1, 0], [0, 1], [1, 1], [2, 0], [0, -1]])),
    "own-tail": Case(lambda: policies.BayesUCB(CLICKS, log_tail=own_tail)),
    "Poisson": Case(lambda: policies.IMED(families.Poisson())),
    "Exponential": Case(lambda: policies.IMED(families.Exponential())),
}
AGENTS = PLAYED | UNPLAYED

THREE, REGRET = jb.envs.Bernoulli([0.2, 0.8, 0.5]), {"horizon": HORIZON, "num_runs": 4, "checkpoints": 3, "seed": 7}
STUDIES = {
    "Result": lambda: jb.simulate(
        jb.envs.Delayed(jb.envs.Linear([1.0, -0.5], ROWS), 2), POLICIES["LinUCB"](), discount=0.9, **REGRET
    ),
    "Comparison": lambda: jb.compare(
        THREE, {name: make() for name, make in POLICIES.items() if name != "LinUCB"}, **REGRET
    ),
    "Identification": lambda: jb.identify(THREE, jb.strategies.track_and_stop(BERNOULLI), num_runs=4),
    "Identifications": lambda: jb.compare(
        jb.envs.Bernoulli([0.2, 0.8]),
        {name: jb.Strategy(policies.RoundRobin(), make()) for name, make in RULES.items()}
        | {"levels": jb.strategies.uniform(BERNOULLI, [0.1, 0.01])},
        num_runs=4,
    ),
    "Sweep": lambda: jb.sweep(
        lambda best, scale: (jb.envs.Bernoulli([0.2, best, 0.5]), policies.UCB1(scale)),
        {"best": [0.6, 0.8], "scale": [0.5, 1.0]},
        **REGRET,
    ),
    "Sweep-of-identifications": lambda: jb.sweep(
        lambda best: (jb.envs.Bernoulli([0.2, best]), jb.strategies.uniform(BERNOULLI)),
        {"best": [0.7, 0.9]},
        num_runs=4,
    ),
}


def plain(value):
    """A result, a table or an array as JSON values. NaN becomes None, so that it equals itself."""
    if isinstance(value, pd.DataFrame):
        return {name: plain(column.tolist()) for name, column in value.reset_index().items()}
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(name): plain(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if pd.isna(value):
        return None
    return value.isoformat() if isinstance(value, pd.Timestamp) else value


def contents(result):
    """What a user can read from a result of any kind."""
    parts = result.items() if hasattr(result, "items") else [(result.name, result)]
    found = {"kind": type(result).__name__, "parts": [[plain(key), plain(part)] for key, part in parts]}
    return found | {"summary": plain(result.summary()), "table": plain(result.to_pandas())}


def write_agent(name, path):
    """Eight decisions, of which the last has a restricted choice. Rewards come out of order, and two never do."""
    case = AGENTS[name]
    with case.open(path, seed=7) as agent:
        if case.warm:
            agent.warm_start(pd.DataFrame(LOG).assign(arm=[case.arms[arm] for arm in LOG["arm"]]))
        for first, second in [(1, 0), (1, 1), (0, 1)] if name in PLAYED else ():
            early, late = agent.choose(case.x), agent.choose(case.x)
            agent.observe(late.id, second)
            agent.observe(early.id, first)
        if name in PLAYED:
            agent.choose(case.x)
            agent.choose(case.x, available=case.arms[1:])
    with case.open(path) as agent:
        found = {"history": plain(agent.history())}
        if name in PLAYED and getattr(case.policy(), "model", None) is not None:
            found["means"] = plain(agent.posterior.mean(rows_of(case)))
        if case.stop is not None:
            found["verdict"] = plain(agent.verdict()[:3])
    return found


def rows_of(case):
    return None if case.x is None else np.broadcast_to(case.x, (3, 2))


def concrete_classes(module, base):
    found = {name: getattr(module, name) for name in module.__all__}
    return [name for name, each in found.items() if issubclass(each, base) and not inspect.isabstract(each)]


def write_archive(path):
    with tempfile.TemporaryDirectory() as temporary, tarfile.open(path, "w:xz") as archive:
        folder = Path(temporary)
        expected = {
            "policy classes": concrete_classes(policies, jb.Policy),
            "rule classes": concrete_classes(stopping, jb.StoppingRule),
            "agents": {name: write_agent(name, folder / f"{name}.db") for name in AGENTS},
            "results": {},
        }
        for name, study in STUDIES.items():
            study().save(folder / f"{name}.npz")
            expected["results"][name] = contents(jb.load(folder / f"{name}.npz"))
        (folder / "expected.json").write_text(json.dumps(expected, allow_nan=False))
        for file in sorted(folder.iterdir()):
            entry = tarfile.TarInfo(file.name)
            entry.size = file.stat().st_size
            archive.addfile(entry, io.BytesIO(file.read_bytes()))


if __name__ == "__main__":
    write_archive(sys.argv[1])
