"""A row may not know its position, an index may not pass an end, and named features go by name."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import jaxbandits as jb
from jaxbandits._programs.program import read_program


def shifted_by(shift):
    def model(arm, x, num_arms, reward=None):
        level = numpyro.sample("level", dist.Normal(0, 10).expand([num_arms]))
        numpyro.sample("reward", dist.Normal(level[arm] + shift(arm, x), 1), obs=reward)

    return model


POSITIONAL = {
    "a weekday": lambda arm, x: jnp.arange(len(arm)) % 7 >= 5,
    "a launch, in NumPy": lambda arm, x: np.arange(len(arm)) >= 50_000,
    "a faint trend": lambda arm, x: 1e-9 * jnp.arange(len(arm)),
    "a table of days": lambda arm, x: jnp.array([0.0] * 6 + [1.0])[jnp.arange(len(arm)) % 7],
    "the last rows": lambda arm, x: jnp.zeros(len(arm)).at[-20:].set(1),
    "pulls so far": lambda arm, x: jnp.cumsum(arm == 0) > 100,
    "pulls in all": lambda arm, x: jnp.zeros(3).at[arm].add(1)[arm] > 100,
    "the number of rows": lambda arm, x: 0.25 if len(arm) < 100 else 0.75,
    "a far lag": lambda arm, x: jnp.pad(x[:, 0], (30, 0))[: len(arm)],
    "a tiled week": lambda arm, x: jnp.tile(jnp.arange(7) >= 5, len(arm))[: len(arm)],
    "a counter": lambda arm, x: jax.lax.scan(lambda t, row: (t + 1, t > 99), 0, x)[1],
}
ROW_BY_ROW = {
    "its own entry": lambda arm, x: x[jnp.arange(len(arm)), arm % 2],
    "its own entry, in NumPy": lambda arm, x: x[np.arange(len(arm)), arm % 2],
    "along an axis": lambda arm, x: jnp.take_along_axis(x, arm[:, None] % 2, 1)[:, 0],
    "one hot": lambda arm, x: jnp.zeros((len(arm), 3)).at[jnp.arange(len(arm)), arm].set(1) @ jnp.arange(3.0),
    "an intercept": lambda arm, x: jnp.c_[np.ones(len(arm)), x].at[:, 1].mul(2).cumsum(1).sum(1),
    "vmap": lambda arm, x: jax.vmap(lambda a, row: jnp.sort(row)[a % 2])(arm, x),
    "map": lambda arm, x: jax.lax.map(lambda row: row @ row, x),
    "a Python loop": lambda arm, x: jnp.stack([row[0] for row in x]),
    "an interpolation": lambda arm, x: jnp.interp(x[:, 0], jnp.arange(4.0), jnp.arange(4.0) ** 2),
    "a traced column": lambda arm, x: jax.vmap(lambda j: x[:, j])(jnp.arange(2)).sum(0) + x[:, jnp.argmax(TABLE[:2])],
    "a loop over columns": lambda arm, x: jax.lax.fori_loop(0, 2, lambda j, total: total + x[:, j], 0 * x[:, 0]),
    "tile": lambda arm, x: (jnp.tile(jnp.arange(2.0), (len(arm), 1)) * x).sum(1),
    "a diagonal": lambda arm, x: jnp.diag(x @ x.T),
    "batches": lambda arm, x: jax.lax.map(jnp.sum, x, batch_size=4),
    "a wide NumPy constant": lambda arm, x: x[:, 0] + jnp.sum(np.ones((len(arm), 50)), 1),
    "a mean of features": lambda arm, x: x.reshape(-1).reshape(x.shape).mean(1) + x[:, -1],
}


@pytest.mark.parametrize("name", POSITIONAL)
def test_a_row_may_not_know_its_position(name):
    assert read_program(shifted_by(POSITIONAL[name]), 3, 2).proof.uses_positions


@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_the_usual_ways_to_work_row_by_row_are_allowed(name):
    assert not read_program(shifted_by(ROW_BY_ROW[name]), 3, 2).proof.uses_positions


def test_a_mask_by_position_is_refused_with_the_fix():
    def recent(arm, num_arms, reward=None):
        level = numpyro.sample("level", dist.Normal().expand([num_arms]))
        with numpyro.plate("rows", len(arm)), numpyro.handlers.mask(mask=np.arange(len(arm)) >= len(arm) - 500):
            numpyro.sample("reward", dist.Normal(level[arm], 1), obs=reward)

    with pytest.raises(jb.ModelError, match=r"its own position.*a column of `x`"):
        jb.explain(recent)


@pytest.mark.parametrize(
    "shift, message",
    [(lambda arm, x: x[:, 2], "x has 2 columns"), (lambda arm, x: jnp.arange(3.0)[arm + 1], "an array for arm 2")],
)
def test_a_fixed_index_past_the_end_is_refused(shift, message):
    with pytest.raises(jb.ModelError, match=message):
        jb.explain(shifted_by(shift), num_arms=3, num_features=2)


TABLE = np.array([1.0, 2.0, 4.0], "f")


def code(x):
    return x[:, 0].astype(int)


@pytest.mark.parametrize(
    "shift, at_three",
    [
        (lambda arm, x: jnp.asarray(TABLE)[code(x)], np.nan),
        (lambda arm, x: jnp.take(jnp.array([1, 2, 4]), code(x)), np.nan),
        (lambda arm, x: jax.vmap(lambda row: jnp.asarray(TABLE)[row[0].astype(int)])(x), np.nan),
        (lambda arm, x: jax.lax.map(lambda c: jnp.asarray(TABLE)[c], code(x)), np.nan),
        (lambda arm, x: jax.checkpoint(lambda c: jnp.asarray(TABLE)[c])(code(x)), np.nan),
        (lambda arm, x: jax.lax.cond(arm[0] < 1, lambda: jnp.asarray(TABLE)[code(x)], lambda: x[:, 0]), np.nan),
        (lambda arm, x: jnp.asarray(TABLE)[jnp.c_[code(x), jnp.minimum(code(x), 2)]][:, 1], 4),
        (lambda arm, x: jnp.where(code(x) < 3, jnp.asarray(TABLE)[code(x)], 9), 9),
        (lambda arm, x: jnp.asarray(TABLE).at[code(x)].get(mode="clip"), 4),
        (lambda arm, x: jnp.take(TABLE, code(x), fill_value=0), 0),
    ],
)
def test_a_code_past_the_end_is_never_read_as_the_last_unless_that_is_asked_for(shift, at_three):
    program = read_program(shifted_by(shift), 2, 1)
    values = jax.jit(jax.vmap(lambda x: program.run({"level": jnp.zeros(2)}, jnp.int32(0), x).value()[0]))
    np.testing.assert_array_equal(values(jnp.array([[2.0], [3.0]])), [4, at_three])


def test_every_driver_refuses_such_a_code():
    model = shifted_by(lambda arm, x: jnp.asarray(TABLE)[code(x)])
    posterior, policy = jb.fit(model, num_arms=2, num_features=1), jb.policies.Greedy(model)
    for call in (
        lambda: posterior.update(arm=[0, 0], x=[[2], [3]], reward=[0, 0]),
        lambda: posterior.mean([[2], [3]]),
        lambda: jb.Agent(policy, ["a", "b"]).choose([[2], [3]]),
    ):
        with pytest.raises(ValueError, match=r"x\[1\] is \[3\.\].*past the end"):
            call()
    with pytest.raises(FloatingPointError, match="past its end"):
        jb.simulate(jb.envs.Linear([1.0], [[2.0], [3.0]]), policy, horizon=2, num_runs=1)


@pytest.mark.integration
def test_named_features_are_matched_by_name(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["age", "visits"])
    x, reward, swapped = table.to_numpy(), 3 * table.age, table[["visits", "age"]]
    slopes = np.linalg.solve(x.T @ x + np.eye(2), x.T @ reward)
    posterior = jb.fit(jb.models.linear_regression, num_features=2).update(x=table[:20], reward=reward[:20])
    posterior = posterior.update(x=swapped[21:], reward=reward[21:]).update(x=swapped.iloc[20], reward=reward[20])
    np.testing.assert_allclose(posterior.mean(swapped[:2]), x[:2] @ slopes, rtol=1e-4)
    rows = [swapped.iloc[0], table.iloc[1]]
    np.testing.assert_allclose(posterior.mean(rows), x[:2] @ slopes, rtol=1e-4)
    numbered = jb.fit(jb.models.linear_regression, x=pd.DataFrame(x), reward=reward)
    np.testing.assert_allclose(numbered.mean(pd.DataFrame(x[:2])[[1, 0]]), x[:2] @ slopes, rtol=1e-4)
    with pytest.raises(ValueError, match=r"columns \['age', 'clicks'\]"):
        posterior.mean(table.rename(columns={"visits": "clicks"}))
    with pytest.raises(ValueError, match="those columns, in that order"):
        jb.simulate(jb.envs.Linear([0, 3], swapped), jb.policies.Greedy(posterior), horizon=2)
    assert jb.envs.Linear(pd.Series({"age": 3, "visits": 0}), swapped).theta.tolist() == [0, 3]

    policy = jb.policies.Greedy(jb.models.per_arm_regression)
    with jb.Agent(policy, ["a", "b"], tmp_path / "agent.db") as agent:
        agent.warm_start(table.assign(arm=["a", "b"] * 20, reward=reward), features=["age", "visits"])
    with jb.Agent(policy, ["a", "b"], tmp_path / "agent.db") as agent:
        agent.choose({"visits": 2, "age": 1})
        assert agent.history().x.iloc[-1] == [1, 2]


def test_masked_rewards_are_left_out_and_other_masks_refused():
    reward = np.ma.masked_equal([1, -9, 0, 1], -9)
    posterior = jb.fit(
        jb.models.beta_bernoulli, arm=np.ma.array([0, 7, 1, 0], mask=reward.mask), reward=reward, num_arms=2
    )
    np.testing.assert_allclose(posterior.mean(), [3 / 4, 1 / 3])
    with pytest.raises(ValueError, match="arm has masked entries"):
        posterior.update(arm=np.ma.masked_equal([0, 1], 1), reward=[1, 1])


def test_a_regression_that_is_too_large_is_refused_at_once(compilations):
    with pytest.raises(ValueError, match=r"Exact would need 74\.5 GiB"):
        jb.fit(jb.models.linear_regression, num_features=100_000)
    assert compilations == []
