"""Guarantees, over 10,000 runs. A rule that erred exactly delta would fail each check with probability 1e-4."""

import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits import strategies
from jaxbandits.envs import Bernoulli, Exponential, Gaussian, Poisson

RUNS, DELTA = 10_000, 0.1
# An easy and a hard problem of each kind, whose T* are about 10 to 20 and 150 to 250. The best arm is second.
PROBLEMS = {
    "bernoulli": (Bernoulli([0.3, 0.8, 0.2]), Bernoulli([0.15, 0.25, 0.12]), jb.models.beta_bernoulli),
    "gaussian": (Gaussian([0, 1, -0.5]), Gaussian([0, 0.25, -0.1]), jb.models.gaussian),
    "poisson": (Poisson([1, 2.5, 0.5]), Poisson([2, 2.35, 1.8]), jb.models.gamma_poisson),
    "exponential": (Exponential([1, 3, 0.5]), Exponential([1, 1.28, 0.9]), jb.models.gamma_exponential),
    "sds-1-and-10": (
        Gaussian([0, 4, -1], [10, 1, 1]),
        Gaussian([0, 1.2, -1], [1, 10, 1]),
        jb.Model(jb.models.gaussian, prior_sd=10.0),
    ),
}
ANY_FAMILY = ["track_and_stop", "t3c", "uniform", "chernoff_racing", "kl_lucb", "kl_racing", "top_two_of_three"]
CASES = [
    *((kind, rule) for kind in PROBLEMS for rule in ANY_FAMILY),
    *(("bernoulli", rule) for rule in ("lucb", "racing", "difference_of_means", "sequential_likelihood_ratio")),
    *(("gaussian", rule) for rule in ("lucb", "racing", "difference_of_means", "alpha_elimination")),
    *(("sds-1-and-10", rule) for rule in ("lucb", "racing", "difference_of_means", "alpha_elimination")),
    *((kind, "sequential_likelihood_ratio") for kind in list(PROBLEMS)[1:]),
    *(("gaussian", rule) for rule in ("uniform:kaufmann-koolen", "kl_lucb:published", "kl_lucb:two", "kl_racing:two")),
]


def errs_more_than_delta(found):
    return stats.binomtest(int((~found.correct).sum()), len(found.correct), DELTA, alternative="greater").pvalue < 1e-4


def first_two(env):
    return (
        Gaussian(env.means[:2], np.broadcast_to(env.sd, 3)[:2]) if type(env) is Gaussian else type(env)(env.means[:2])
    )


@pytest.mark.parametrize(
    "kind, rule",
    [pytest.param(*case, marks=() if case == ("sds-1-and-10", "uniform") else pytest.mark.slow) for case in CASES],
)
def test_a_proven_rule_errs_at_most_delta(kind, rule):
    *envs, model = PROBLEMS[kind]
    for env in envs:
        if rule in ("difference_of_means", "sequential_likelihood_ratio", "alpha_elimination"):
            env = first_two(env)
        if rule == "t3c":
            belief = jb.Model(model.fn, prior_sd=10.0, noise_sd=env.sd) if isinstance(model, jb.Model) else model
            strategy = strategies.t3c(belief, jb.stopping.LikelihoodRatio(env.family(), DELTA))
        elif rule == "top_two_of_three":
            gap = float(np.diff(np.sort(env.means))[0])
            strategy = strategies.eb_tci(None, jb.stopping.LikelihoodRatio(env.family(), DELTA, 2, 0.9 * gap))
        else:
            name, _, variant = rule.partition(":")
            two = {"top": 2, "epsilon": 0.9 * float(np.diff(np.sort(env.means))[0])}
            options = two if variant == "two" else {"threshold": variant or "proven"}
            strategy = getattr(strategies, name)(env.family(), DELTA, **options)
        found = jb.identify(env, strategy, num_runs=RUNS)
        print(found)
        assert found.guarantee == "proven" and found.stopped.all() and not errs_more_than_delta(found)
        assert not found.stopping_time.mean() < found.lower_bound


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxbandits.UnfinishedWarning")
@pytest.mark.parametrize("rule", ["track_and_stop", "kl_lucb", "chernoff_racing"])
@pytest.mark.parametrize("env", [Bernoulli([0.3, 0.3001]), Gaussian([0, 1e-4], [1, 10])], ids=["bernoulli", "gaussian"])
def test_at_a_gap_too_small_to_see_few_runs_stop_wrongly(env, rule):
    found = jb.identify(env, getattr(strategies, rule)(env.family(), DELTA), num_runs=RUNS, max_steps=2000)
    assert found.summary().errors.item() <= stats.binom.isf(1e-4, RUNS, DELTA)


@pytest.mark.slow
def test_posterior_probability_is_right_on_average_over_its_prior_but_not_on_each_problem():
    model = jb.models.gaussian
    strategy = jb.Strategy(jb.policies.RoundRobin(), jb.stopping.PosteriorProbability(DELTA, model=model))
    fixed = jb.identify(Gaussian([0.0, 0.05]), strategy, num_runs=2000)
    assert fixed.guarantee == "bayesian" and fixed.stopped.all() and errs_more_than_delta(fixed)
    with pytest.warns(jb.UnfinishedWarning):  # the prior draws some gaps that no number of pulls can tell
        drawn = jb.identify(jb.envs.FromModel(model, 2), strategy, num_runs=RUNS, max_steps=20_000)
    print(fixed, drawn)
    assert 1 - drawn.correct.mean() > DELTA / 3 and not errs_more_than_delta(drawn)
