import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from marks import slow_after
from reference import assert_mean

import jaxbandits as jb
from jaxbandits._numerics.compiled import Compiled
from jaxbandits._studies.setup import checkpoint_steps

envs, models, policies = jb.envs, jb.models, jb.policies
MEANS = np.array([0.2, 0.5, 0.45])
ARMS, THOMPSON, UNIFORM = envs.Bernoulli(MEANS), policies.ThompsonSampling(models.beta_bernoulli), policies.Uniform()


class Always(jb.Policy):
    arm: int

    def scores(self, state, key, round):
        return jnp.arange(round.num_arms) == self.arm


def fresh_actions(key):
    return jax.random.normal(key, (4, 3))


def test_regret_is_the_sum_of_gaps():
    result = jb.simulate(ARMS, THOMPSON, horizon=300, num_runs=32)
    assert result.steps[-1] == 300 and result.regret.shape == (32, len(result.steps))
    assert (result.pulls.sum(1) == 300).all() and (np.diff(result.regret) >= 0).all()
    np.testing.assert_allclose(result.regret[:, -1], result.pulls @ (0.5 - MEANS), rtol=1e-6)


@pytest.mark.slow
def test_counts_and_regret_do_not_stall_past_two_to_the_24():
    horizon = 2**24 + 1001
    result = jb.simulate(envs.Bernoulli([1.0, 1.0 - 2**-10]), Always(1), horizon=horizon, num_runs=1)
    assert result.pulls.tolist() == [[0, horizon]]
    np.testing.assert_allclose(result.regret[0], result.steps / 1024, rtol=2e-7)
    assert len(result.steps) <= 100


@pytest.mark.parametrize(
    "env, policy",
    slow_after(
        1,
        [
            (ARMS, THOMPSON),
            (ARMS, policies.BayesUCB(models.beta_bernoulli)),
            (
                envs.FromModel(models.linear_regression, features=fresh_actions),
                policies.ThompsonSampling(models.linear_regression),
            ),
        ],
    ),
)
def test_run_i_does_not_depend_on_chunks_runs_checkpoints_or_horizon(env, policy):
    whole = jb.simulate(env, policy, horizon=200, num_runs=32, seed=3, checkpoints=200)
    chunked = jb.simulate(env, policy, horizon=200, num_runs=45, seed=3, chunk_size=7, checkpoints=[50])
    shorter = jb.simulate(env, policy, horizon=50, num_runs=7, seed=jax.random.key(3), checkpoints=1)
    np.testing.assert_array_equal(chunked.pulls[:32], whole.pulls)
    np.testing.assert_allclose(chunked.regret[:32], whole.regret[:, [49, 199]], rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(shorter.regret[:, 0], chunked.regret[:7, 0])
    assert len(np.unique(chunked.regret[:, -1])) > 35
    assert (jb.simulate(env, policy, horizon=200, num_runs=32, seed=4).pulls != whole.pulls).any()


@pytest.mark.integration
def test_new_means_priors_seeds_and_horizons_compile_nothing(compilations):
    traces = []

    def model(arm, num_arms, reward=None, alpha=1.0):
        traces.append(num_arms)
        models.beta_bernoulli(arm, num_arms, reward, alpha)

    def study(means, alpha, c, seed, horizon):
        bound = jb.Model(model, alpha=alpha)
        pair = {"thompson": policies.ThompsonSampling(bound), "bayes-ucb": policies.BayesUCB(bound, c=c)}
        return jb.compare(envs.Bernoulli(means), pair, horizon=horizon, num_runs=16, seed=seed)

    first = study([0.1, 0.2], 1.0, 0.0, 0, 50)
    assert traces and compilations
    traces.clear()
    compilations.clear()
    second = study(np.float32([0.7, 0.3]), 0.2, 5, 2**40, 777)
    study(jax.device_put(np.float32([1, 0])), 3, 1.0, 5, 1)
    assert len(traces) == 8 and compilations == []  # each policy's model is read on one row and on many
    assert first["thompson"].pulls[:, 1].mean() > 25 and second["thompson"].pulls[:, 0].mean() > 700


@pytest.mark.integration
def test_policies_meet_the_same_problems_and_rewards():
    class Noisy(jb.Policy):
        def scores(self, state, key, round):
            return jax.random.uniform(key, (round.num_arms,)) + 2 * (jnp.arange(round.num_arms) == 1)

    env = envs.FromModel(models.gaussian, num_arms=3)
    found = jb.compare(env, {"plain": Always(1), "noisy": Noisy(), "uniform": UNIFORM}, horizon=30, num_runs=64)
    np.testing.assert_array_equal(found["plain"].reward, found["noisy"].reward)
    np.testing.assert_array_equal(found["plain"].regret, found["noisy"].regret)
    np.testing.assert_array_equal(found["uniform"].regret, jb.simulate(env, UNIFORM, horizon=30, num_runs=64).regret)


class Sleeping(jb.Env):
    """The best arm is there in even rounds only."""

    def offer(self, problem, key, t):
        return envs.Offer(jnp.array([0.0, 1.0, 5.0]), available=jnp.array([True, True, t % 2 == 0]))

    def reward(self, problem, key, offer, arm):
        return offer.means[arm]


def test_only_available_arms_are_played_or_regretted():
    found = jb.compare(Sleeping(), {"best": Always(2), "worst": Always(0)}, horizon=100, num_runs=256)
    assert (found["best"].pulls[:, 2] == 50).all()
    assert_mean(found["best"].regret[:, -1], 25)  # fails by chance with probability 6e-5
    assert (found["worst"].regret[:, -1] == 50 * 1 + 50 * 5).all()


def test_the_order_of_a_policys_calls():
    class Auditor(jb.Policy):
        """Scores NaN, which stops the run, unless every count is as promised."""

        def init(self, key, task):
            return {"chosen": 0, "total": 0.0, "refreshed": 0}

        def scores(self, state, key, round):
            tally, past = round.tally, round.t - 1
            right = (state["chosen"] == past) & (tally.pulls.sum() == past) & (tally.observed == tally.pulls).all()
            right &= (state["total"] == tally.sums.sum()) & (state["refreshed"] == past // 10) & (round.horizon == 35)
            return jnp.where(right, -tally.pulls, jnp.nan)

        def chosen(self, state, arm):
            return state | {"chosen": state["chosen"] + 1}

        def update(self, state, arm, x, reward):
            return state | {"total": state["total"] + reward}

        def refresh_due(self, state, t):
            return t % 10 == 0

        def refresh(self, state, key):
            return state | {"refreshed": state["refreshed"] + 1}

    assert (np.sort(jb.simulate(ARMS, Auditor(), horizon=35, num_runs=8).pulls) == [11, 12, 12]).all()


def test_a_sum_over_many_arms_and_runs_is_compiled_soundly():
    """Left to its defaults, jax 0.10.2 gets about half of these wrong on a CPU."""
    rng = np.random.default_rng(0)
    w, x, b = (rng.normal(size=shape).astype("f") for shape in ((64, 5), (1000, 5), (64,)))
    found = Compiled(lambda w, x, b: (w * x[:, None]).sum(-1) + b)(w, x, b)
    np.testing.assert_allclose(found, x @ w.T + b, atol=1e-4)


def test_a_nan_score_is_reported_and_not_played_on():
    class Broken(jb.Policy):
        def scores(self, state, key, round):
            return jnp.where(round.t == 7, jnp.array([0, jnp.nan, 0]), 0)

    with pytest.raises(FloatingPointError, match="run 0 of Broken, by round 7, a score was NaN"):
        jb.simulate(ARMS, Broken(), horizon=50, num_runs=4)


def test_rewards_that_the_host_cannot_check_are_caught_in_the_run():
    with pytest.raises(FloatingPointError, match="model cannot produce a reward"):
        jb.simulate(Sleeping(), THOMPSON, horizon=50, num_runs=4)


def test_an_environment_can_use_any_of_jaxs_samplers_but_must_offer_an_arm():
    class Closing(jb.Env):
        last: int

        def offer(self, problem, key, t):
            return envs.Offer(jnp.array([2.0, 2.0]), available=jnp.full(2, t <= self.last))

        def reward(self, problem, key, offer, arm):
            return jax.random.poisson(key, offer.means[arm])

    assert_mean(jb.simulate(Closing(9), UNIFORM, horizon=9, num_runs=64).reward, 18)  # by chance: 6e-5
    with pytest.raises(FloatingPointError, match="round 6, no arm was available"):
        jb.simulate(Closing(5), UNIFORM, horizon=9, num_runs=64)


class Regrouping(Always):
    def init(self, key, task):
        return jnp.zeros(3)

    def update(self, state, arm, x, reward):
        return state.at[arm].add(reward), arm


class Named(jb.Policy):
    label: str

    def scores(self, state, key, round):
        return jnp.zeros(1)


class Short(Named):
    label: str = eqx.field(static=True)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"horizon": 0}, "at least 1"),
        ({"horizon": 2.5}, "whole number"),
        ({"horizon": np.nan}, "whole number"),
        ({"horizon": 2**31}, "past the limit of 2,000,000,000"),
        ({"num_runs": 0}, "num_runs must be at least 1"),
        ({"num_runs": 10**8, "horizon": 1000}, "past the limit of 8 GiB"),
        ({"chunk_size": 0}, "chunk_size"),
        ({"seed": "a"}, "an int or a JAX key"),
        ({"checkpoints": [5, 11]}, r"checkpoints\[1\] is 11"),
        ({"env": [0.1, 0.2]}, "must be an environment"),
        ({"policy": policies.Uniform}, "must be a policy"),
        ({"policy": {"a": UNIFORM}}, "jb.compare"),
        ({"policy": Regrouping(0)}, "must return a state"),
        ({"policy": Named("a")}, "static=True"),
        ({"policy": Short("a")}, "one score for each of the 3 arms"),
        ({"env": envs.Gaussian(MEANS)}, "needs 0 or 1, and gets a real number"),
        ({"env": envs.Poisson(MEANS)}, "cannot produce"),
        ({"env": envs.FromModel(jb.Model(models.beta_binomial, total_count=2))}, "cannot produce"),
        ({"policy": policies.BayesUCB(models.gamma_exponential)}, "cannot produce"),
        ({"policy": policies.BayesUCB(models.linear_regression)}, "offers none"),
        ({"policy": policies.BayesUCB(jb.Model(models.gaussian, noise_sd=[1.0, 2.0]))}, "hyperparameters' shapes"),
        (
            {
                "env": envs.FromModel(models.per_arm_regression, 3, [1.0, 2.0]),
                "policy": policies.BayesUCB(models.linear_regression),
            },
            "would tie",
        ),
    ],
)
def test_bad_studies_are_refused_before_the_loop_is_compiled(changes, message, loops):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.simulate(**{"env": ARMS, "policy": THOMPSON, "horizon": 10, "num_runs": 4} | changes)
    assert loops == []


def test_a_good_study_is_seen_to_reach_the_loop(loops):
    jb.simulate(ARMS, UNIFORM, horizon=10, num_runs=4)
    assert len(set(loops)) >= 2  # one program starts the runs, and one plays them


def test_the_progress_bar_goes_to_standard_error_and_shows_the_name_as_text(capsys):
    jb.compare(ARMS, {"[bold]a\x1b[2J": UNIFORM}, horizon=10, num_runs=4, progress=True)
    out, err = capsys.readouterr()
    assert out == "" and "100%" in err and r"[bold]a\x1b[2J" in err


@given(st.integers(1, 2 * 10**9), st.none() | st.integers(1, 500))
def test_checkpoints_increase_to_the_horizon(horizon, count):
    steps = checkpoint_steps(count, horizon)
    assert steps[0] >= 1 and steps[-1] == horizon and (np.diff(steps) > 0).all()
    assert len(steps) == min(count, horizon) if count else len(steps) <= 100
