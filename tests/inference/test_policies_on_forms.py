"""The top-two rules and the agent on the structures that the library proves, under their default engines."""

import hierarchies
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, sample

import jaxbandits as jb

pytestmark = pytest.mark.slow


def ratings(arm, num_arms, reward=None):
    shares = sample("shares", dist.Dirichlet(jnp.ones(3)).expand([num_arms]))
    deterministic("mean_reward", shares[arm] @ jnp.arange(3.0))
    sample("reward", dist.Categorical(shares[arm]), obs=reward)


def logits(arm, num_arms, reward=None):
    level = sample("level", dist.MultivariateNormal(jnp.zeros(num_arms), 1 + jnp.eye(num_arms)))
    sample("reward", dist.Bernoulli(logits=level[arm]), obs=reward)


MODELS = {"exact": ratings, "quadrature": hierarchies.rates, "importance": logits}


@pytest.mark.parametrize("engine", MODELS)
def test_a_top_two_rule_gives_the_best_arm_half_of_the_pulls_and_its_rival_most_of_the_rest(engine):
    """The limit is one half (Russo 2020). The mean over the runs has a standard error under 0.01."""
    assert jb.explain(MODELS[engine], 3).engine == engine
    env, policy = jb.envs.Bernoulli([0.1, 0.6, 0.8]), jb.policies.TopTwo(MODELS[engine])
    shares = jb.simulate(env, policy, horizon=1000, num_runs=16).pulls.mean(0) / 1000
    assert abs(shares[2] - 0.5) < 0.05 and shares[1] > 0.35


def test_an_agent_learns_ratings_and_reopens(tmp_path):
    def opened():
        return jb.Agent(jb.policies.ThompsonSampling(ratings), ["a", "b", "c"], path=tmp_path / "agent")

    with opened() as agent:
        for _ in range(100):
            decision = agent.choose()
            agent.observe(decision.id, decision.arm == "b")
        means = jax.device_get(agent.posterior.mean())
    with opened() as agent:
        np.testing.assert_allclose(agent.posterior.mean(), means, rtol=1e-5)
        assert (agent.history().arm == "b").sum() > 50
