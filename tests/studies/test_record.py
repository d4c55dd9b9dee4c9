import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb

ARMS, THOMPSON = jb.envs.Bernoulli([0.2, 0.5, 0.6]), jb.policies.ThompsonSampling(jb.models.beta_bernoulli)


def beliefs(state, round):
    return {"means": state.mean(), "seen": (round.t, [round.tally.pulls, round.tally.sums])}


def assert_same(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    jax.tree.map(lambda own, other: np.testing.assert_array_equal(own, other, strict=True), found, wanted)


def test_a_record_is_of_the_state_after_each_checkpoints_reward(tmp_path):
    size = {"horizon": 300, "num_runs": 40, "checkpoints": 150, "chunk_size": 16}  # several blocks and chunks
    found = jb.compare(ARMS, {"thompson": THOMPSON}, record=beliefs, **size)
    result = found["thompson"]
    t, (pulls, wins) = result.recorded["seen"]
    assert result.recorded["means"].shape == (40, 150, 3) and (t == result.steps).all() and (pulls.sum(2) == t).all()
    np.testing.assert_allclose(result.recorded["means"], (1 + wins) / (2 + pulls), rtol=1e-6)
    np.testing.assert_allclose(pulls @ [0.4, 0.1, 0], result.regret, rtol=1e-5)
    found.save(tmp_path / "found.npz")
    assert_same(jb.load(tmp_path / "found.npz")["thompson"].recorded, result.recorded)


@pytest.mark.integration
def test_recording_changes_no_run_and_rollout_records_the_same():
    plain = jb.simulate(ARMS, THOMPSON, horizon=30, num_runs=4)
    found = jb.simulate(ARMS, THOMPSON, horizon=30, num_runs=4, record=beliefs)
    assert plain.recorded == {} and (plain.regret == found.regret).all()
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), jnp.arange(4))
    runs, recorded = jax.vmap(lambda key: jb.rollout(key, ARMS, THOMPSON, horizon=30, record=beliefs))(keys)
    assert isinstance(runs, jb.Rollout)
    assert_same(jax.device_get(recorded), found.recorded)
    one = jb.rollout(keys[2], ARMS, THOMPSON, horizon=30, record=beliefs)[1]
    assert_same(jax.device_get(one), jax.tree.map(lambda array: array[2], found.recorded))


def test_identify_records_at_the_stop_of_each_level(tmp_path):
    def totals(state, round):
        return {"t": round.t, "pulls": round.tally.pulls}

    strategy = jb.Strategy(jb.policies.Uniform(), jb.stopping.LikelihoodRatio(jb.families.Bernoulli(), [0.1, 1e-4]))
    found = jb.identify(jb.envs.Bernoulli([0.2, 0.7]), strategy, num_runs=20, record=totals)
    found.save(tmp_path / "found.npz")
    for result in (*found.values(), *jb.load(tmp_path / "found.npz").values()):
        assert_same(result.recorded, {"t": result.stopping_time, "pulls": result.pulls})
    assert (found[0.1].stopping_time < found[1e-4].stopping_time).all()


def test_a_record_sees_its_rounds_features_and_an_edited_function_is_run_again():
    class Clock(jb.Env):
        def offer(self, problem, key, t):
            return jb.envs.Offer(jnp.zeros(2), x=jnp.array([t, -t]))

        def reward(self, problem, key, offer, arm):
            return jnp.zeros(())

    def record(state, round):
        return factor * round.x[1, 0]

    for factor in (1, 2):
        found = jb.simulate(Clock(), jb.policies.Uniform(), horizon=3, num_runs=1, record=record)
        assert found.recorded.tolist() == [[factor, 2 * factor, 3 * factor]]


@pytest.mark.parametrize(
    "record, error, message",
    [
        ("means", TypeError, r"function of \(state, round\)"),
        (lambda state: state, TypeError, r"function of \(state, round\)"),
        (lambda state, round: None, TypeError, "returns None"),
        (lambda state, round: {"all": round.tally}, TypeError, r"a Tally at \['all'\]"),
        (lambda state, round: {0: round.t}, TypeError, "text for keys"),
        (lambda state, round: ["text"], TypeError, r"a str at \[0\]"),
        (lambda state, round: int(round.t), TypeError, "record.*needs the value of a traced array"),
        (lambda state, round: jnp.zeros(10**5), ValueError, "record less"),
    ],
)
def test_a_bad_record_is_refused_before_compiling(record, error, message, compilations):
    with pytest.raises(error, match=message):
        jb.simulate(ARMS, jb.policies.Uniform(), horizon=100, record=record)
    assert "jit(advance_chunk)" not in compilations
