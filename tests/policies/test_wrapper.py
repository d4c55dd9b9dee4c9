import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import policies

ARMS, FAMILY = jb.envs.Bernoulli([0.2, 0.5, 0.6]), jb.families.Bernoulli()
THOMPSON = policies.ThompsonSampling(jb.models.beta_bernoulli)


class Counting(policies.PolicyWrapper):
    """It keeps the number of rewards beside the inner state."""

    def init(self, key, task):
        return 0, super().init(key, task)

    def unwrap(self, state):
        return state[1]

    def rewrap(self, state, inner):
        return state[0], inner

    def update(self, state, arm, x, reward):
        return state[0] + reward, super().update(state, arm, x, reward)[1]


def test_a_wrapper_forwards_every_member_of_a_policy():
    members = {name for base in jb.Policy.__mro__[:2] for name in vars(base) if not name.startswith(("__", "_abc"))}
    assert members - set(vars(policies.PolicyWrapper)) == {"_derived", "_optional"}


@pytest.mark.integration
@pytest.mark.parametrize(
    "inner", [policies.LUCB(FAMILY), pytest.param(policies.BayesOptimal(), marks=pytest.mark.integration)]
)
def test_a_wrapper_with_a_state_of_its_own_plays_as_the_inner_policy(inner):
    """One plans each round, and the other is prepared on the host. The Python 0 becomes a float."""
    wanted = jb.simulate(ARMS, inner, horizon=20, num_runs=8)
    found = jb.simulate(ARMS, Counting(inner), horizon=20, num_runs=8, record=lambda state, round: state[0])
    np.testing.assert_array_equal(found.regret, wanted.regret)
    np.testing.assert_array_equal(found.recorded[:, -1], wanted.reward)


def test_a_wrapper_tells_its_policy_of_each_choice():
    class Alternating(jb.Policy):
        def init(self, key, task):
            return -1

        def scores(self, state, key, round):
            return jnp.arange(round.num_arms) == (state == 0)

        def chosen(self, state, arm):
            return arm

    assert (jb.simulate(ARMS, Counting(Alternating()), horizon=6, num_runs=8).pulls[:, :2] == 3).all()


def leaders_chance(policy):
    state = jb.fit(jb.models.beta_bernoulli, arm=[0], reward=[1], num_arms=2)
    known = policy.probabilities(state, policies.Round(2, 10, policies.Tally.empty(2)))
    return known and float(known[0][0])


class Noisy:
    def scores(self, state, key, round):
        return jax.random.uniform(key, (round.num_arms,))


def test_what_describes_scores_is_not_inherited_past_new_scores():
    class Renamed(policies.ThompsonSampling):
        pass

    class Mixed(Noisy, policies.ThompsonSampling):
        pass

    class Wrapped(Noisy, policies.PolicyWrapper):
        pass

    class Planning(policies.ThompsonSampling):
        def plan(self, state, key, round):
            return state.observe(jnp.int32(1), None, jnp.ones(()))

    class Own(Mixed):
        def probabilities(self, state, round):
            return jnp.array([0.5, 0.5]), True

    model, key, round = THOMPSON.model, jax.random.key(0), policies.Round(2, 10, policies.Tally.empty(2))
    for same in (Renamed(model), policies.PolicyWrapper(THOMPSON)):
        assert leaders_chance(same) == pytest.approx(2 / 3, abs=1e-4)
    assert [leaders_chance(each) for each in (Mixed(model), Wrapped(THOMPSON), Planning(model))] == [None] * 3
    assert leaders_chance(Own(model)) == 0.5
    for other in (Mixed(model), Wrapped(THOMPSON)):
        np.testing.assert_array_equal(other.indices(None, key, round), jax.random.uniform(key, (2,)))


def test_new_scores_may_depend_on_rewards_unless_they_say_otherwise():
    class Changed(Noisy, policies.RoundRobin):
        pass

    class Stated(Changed):
        adaptive = False

    class Wrapped(Noisy, policies.PolicyWrapper):
        pass

    inner = policies.RoundRobin()
    found = [each.adaptive for each in (Changed(), Stated(), Wrapped(inner), policies.PolicyWrapper(inner))]
    assert found == [True, False, True, False]


def test_a_wrapper_keeps_what_its_policy_declares():
    with pytest.raises(ValueError, match="seeks the best 2"):
        jb.Strategy(Counting(policies.LUCB(FAMILY, top=2)), jb.stopping.LikelihoodRatio(FAMILY))
    with pytest.raises(ValueError, match="Bernoulli family needs"):
        jb.simulate(jb.envs.Gaussian([0, 1]), Counting(policies.KLUCB(FAMILY)), horizon=5)
    with pytest.raises(TypeError, match="must be a policy"):
        Counting("thompson")


@pytest.mark.integration
def test_an_agent_takes_the_rewards_that_a_wrapper_says_it_can():
    class Unchecked(policies.PolicyWrapper):
        def update(self, state, arm, x, reward):
            return super().update(state, arm, x, 1.0 * (reward > 0))

    class Signs(Unchecked):
        def check(self, task, rewards):
            super().check(task, jb.Support(0, 1, discrete=True))

    agent = jb.Agent(Signs(THOMPSON), ["only"])
    agent.observe(agent.choose().id, 2.5)
    np.testing.assert_allclose(agent.posterior.mean(), [2 / 3])
    agent = jb.Agent(Unchecked(THOMPSON), ["only"])
    with pytest.raises(ValueError, match="0 or 1"):
        agent.observe(agent.choose().id, 2.5)
