"""What users get for the usual mistakes in their own policies, rules and environments."""

import math
import warnings

import jax
import jax.numpy as jnp
import pytest

import jaxbandits as jb

ENV = jb.envs.Bernoulli([0.1, 0.9])


class Sums(jb.Policy):
    def init(self, key, task):
        return jnp.zeros(task.num_arms)

    def scores(self, state, key, round):
        return state


class Lead(jb.StoppingRule):
    delta: float = 0.1

    def should_stop(self, state, round):
        return jnp.ptp(round.tally.sums) > -jnp.log(self.delta)


class Branches(Sums):
    def scores(self, state, key, round):
        return state if round.t > 2 else -state


class Forgets(Sums):
    def update(self, state, arm, x, reward):
        state.at[arm].add(reward)


class Impatient(Lead):
    def should_stop(self, state, round):
        return math.log(round.t) > 3


class Moody(jb.Env):
    def offer(self, problem, key, t):
        return jb.envs.Offer(means=jnp.zeros(2) if t < 5 else jnp.ones(2))

    def reward(self, problem, key, offer, arm):
        return offer.means[arm]


class Boasts(Lead):
    def guarantee(self, family, adaptive):
        return jb.stopping.Guarantee("proved", "By a union bound.")


def identify(stop):
    return jb.identify(ENV, jb.Strategy(jb.policies.RoundRobin(), stop), num_runs=8)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: jb.simulate(ENV, Branches(), horizon=5), r"Branches.scores, at line \d+, .* jnp.where"),
        (lambda: jb.Agent(Branches(), arms=["a", "b"]).choose(), "Branches.scores, at line"),
        (lambda: jb.simulate(Moody(), Sums(), horizon=5), "Moody.offer, at line"),
        (lambda: identify(Impatient()), "Impatient.should_stop, at line"),
        (lambda: jb.simulate(ENV, Forgets(), horizon=5), "Forgets returns None"),
        (lambda: jb.simulate(ENV, Sums, horizon=5), r"call it, as in Sums\(\)"),
        (lambda: identify(Lead), r"call it, as in Lead\(\)"),
        (lambda: identify(Boasts()), "Boasts.guarantee returns .* a kind from proven"),
        (lambda: jb.policies.KLUCB(ENV), r"env.family\(\)"),
    ],
)
def test_a_mistake_is_named(attempt, message):
    with pytest.raises(TypeError, match=message):
        attempt()


def test_a_method_that_the_driver_would_miss():
    class Observes(Sums):
        def observe(self, state, arm, x, reward):
            return state + reward

    class Misspelt(Lead):
        def recomend(self, state, round):
            return round.tally.sums

    class Short(Sums):
        def update(self, state, arm, reward):
            return state

    with pytest.warns(UserWarning, match="Observes.observe is never called; name it update") as caught:
        Observes()
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="name it recommend"):
        Misspelt()
    with pytest.raises(TypeError, match=r"write it as update\(self, state, arm, x, reward\)"):
        Short()


def test_helpers_and_other_spellings_of_a_method_pass():
    class Helped(Sums):
        def gain(self, reward):
            return reward - 0.5

        @jax.jit
        def update(self, memory, *row):
            return memory.at[row[0]].add(self.gain(row[2]))

        @staticmethod
        def scores(state, key, round):
            return state

    with warnings.catch_warnings(action="error"):
        policy = Helped()
    assert (jb.simulate(ENV, policy, horizon=50, num_runs=64).pulls.mean(0) > [0, 40]).all()


def test_a_rules_own_delta_sets_it_beside_the_bound():
    found = identify(Lead(0.01))
    assert (found.level_name, found.level, found.guarantee) == ("delta", 0.01, "heuristic")
    # Symmetric arms: T* is 1 / kl(0.9, 0.5), and the bound is T* kl(delta, 1 - delta).
    assert found.lower_bound == pytest.approx(0.98 * math.log(99) / (0.9 * math.log(1.8) + 0.1 * math.log(0.2)))
    with pytest.raises(ValueError, match=r"Lead\.delta has shape \(2,\).* jb.sweep"):
        identify(Lead(jnp.array([0.1, 0.01])))


def test_printing_several_strategies_gives_their_paired_difference():
    rules = {"eager": Lead(0.1), "careful": Lead(0.001)}
    found = jb.compare(ENV, {name: jb.Strategy(jb.policies.RoundRobin(), rule) for name, rule in rules.items()})
    extra = found["careful"].stopping_time.mean() - found["eager"].stopping_time.mean()
    assert repr(found).splitlines()[-1].split()[:3] == ["careful", "eager", f"{extra:.5g}"]


class Coins(jb.Env):
    def offer(self, problem, key, t):
        return jb.envs.Offer(jnp.array([0.1, 0.9]))

    def reward(self, problem, key, offer, arm):
        return jax.random.bernoulli(key, offer.means[arm]).astype(float)

    def family(self):
        return jb.families.Bernoulli()


class DrawnCoins(Coins):
    def init(self, key):
        return jax.random.permutation(key, jnp.array([0.1, 0.9]))

    def offer(self, problem, key, t):
        return jb.envs.Offer(problem)


@pytest.mark.integration
@pytest.mark.parametrize("env", [Coins(), DrawnCoins()])
def test_an_own_environment_is_identified_and_has_a_bound_if_its_means_are_constant(env):
    found = jb.identify(env, jb.Strategy(jb.policies.RoundRobin(), Lead(0.01)), num_runs=8)
    assert found.stopped.all()
    want = math.nan if isinstance(env, DrawnCoins) else jb.bounds.pulls_needed(ENV, 0.01)
    assert found.lower_bound == pytest.approx(want, nan_ok=True)


def test_bounds_go_by_the_means_that_a_subclass_offers():
    class Halved(jb.envs.Bernoulli):
        def offer(self, problem, key, t):
            return jb.envs.Offer(self.means / 2)

    assert jb.bounds.lai_robbins(Halved([0.5, 1.0])) == jb.bounds.lai_robbins(jb.envs.Bernoulli([0.25, 0.5]))


@pytest.mark.integration
def test_a_wrapper_with_other_rewards_gets_no_proof_bound_or_interval():
    class Flipped(jb.envs.EnvWrapper):
        def reward(self, problem, key, offer, arm):
            return 1 - super().reward(problem, key, offer, arm)

    found = jb.identify(Flipped(ENV), jb.strategies.uniform(ENV.family()), num_runs=8)
    assert found.guarantee == "heuristic" and math.isnan(found.lower_bound)
    assert jb.trace(Flipped(ENV), jb.policies.RoundRobin(), horizon=5).interval == "no interval"
