"""Published and independently computed regrets. Each check fails by chance with probability 6e-5 at most."""

import numpy as np
import pytest
from marks import slow_after
from reference import assert_mean

import jaxbandits as jb

MODEL = jb.models.beta_bernoulli
THOMPSON, BAYES_UCB = jb.policies.ThompsonSampling(MODEL), jb.policies.BayesUCB(MODEL)
TEN_ARMS = jb.envs.Bernoulli([0.1, 0.05, 0.05, 0.05, 0.02, 0.02, 0.02, 0.01, 0.01, 0.01])


def final_regret(env, policy, horizon, num_runs):
    return jb.simulate(env, policy, horizon=horizon, num_runs=num_runs).regret[:, -1]


@pytest.mark.integration
@pytest.mark.parametrize("policy, regret, stderr", slow_after(1, [(BAYES_UCB, 23.09, 0.43), (THOMPSON, 28.50, 0.46)]))
def test_russo_and_van_roy_2014(policy, regret, stderr):
    assert_mean(final_regret(jb.envs.FromModel(MODEL, num_arms=10), policy, 1000, 8192), regret, stderr)


@pytest.mark.slow
def test_kaufmann_cappe_and_garivier_2012():
    """Their Figure 1, read from the plot."""
    assert final_regret(jb.envs.Bernoulli([0.1, 0.2]), BAYES_UCB, 500, 16_384).mean() == pytest.approx(6.22, abs=0.4)


@pytest.mark.slow
def test_thompson_on_ten_arms():
    assert_mean(final_regret(TEN_ARMS, THOMPSON, 10_000, 2048), 80.58, 0.26)


@pytest.mark.slow
def test_the_level_does_not_round_to_one_at_c_5():
    """If it did, from round 1,562 on, the worse arm would get thousands of pulls."""
    result = jb.simulate(jb.envs.Bernoulli([0.2, 0.8]), jb.policies.BayesUCB(MODEL, c=5), horizon=10_000, num_runs=64)
    assert 10 < np.mean(result.pulls[:, 0]) < 40


BERNOULLI = jb.families.Bernoulli()
RUSSO = {
    "ucb1": (jb.policies.UCB1(), 131.3, 0.61, 8192),
    "moss": (jb.policies.MOSS(), 46.59, 0.32, 8192),
    "ids": (jb.policies.InformationDirected(MODEL, information="mutual"), 18.16, 0.55, 2048),
    "variance-ids": (jb.policies.InformationDirected(MODEL), 18.16, 0.55, 2048),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RUSSO)
def test_the_rest_of_russo_and_van_roys_table(name):
    policy, regret, stderr, num_runs = RUSSO[name]
    print(found := jb.simulate(jb.envs.FromModel(MODEL, num_arms=10), policy, horizon=1000, num_runs=num_runs))
    assert_mean(found.regret[:, -1], regret, stderr)


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy, regret", [(jb.policies.KLUCB(BERNOULLI), 6.99), (jb.policies.FiniteHorizonGittins(MODEL), 4.31)]
)
def test_the_rest_of_kaufmann_cappe_and_gariviers_figure(policy, regret):
    print(found := jb.simulate(jb.envs.Bernoulli([0.1, 0.2]), policy, horizon=500, num_runs=16_384))
    assert found.regret[:, -1].mean() == pytest.approx(regret, abs=0.4)
