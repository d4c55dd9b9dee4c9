import contextlib
import json
import signal
import subprocess
import sys
import time

import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits._execution import devices, journal
from jaxbandits._studies import batches, regret_loop

ARMS, THOMPSON = jb.envs.Bernoulli([0.2, 0.5, 0.6]), jb.policies.ThompsonSampling(jb.models.beta_bernoulli)
SIZE = {"horizon": 200, "num_runs": 150, "chunk_size": 16}


@pytest.fixture
def watch(monkeypatch):
    """Records what is reported to the progress bar, and interrupts the study once that passes a limit."""

    monkeypatch.setattr(devices, "num_cores", lambda: 2)

    def watch(limit=np.inf):
        reports = []

        def report(rounds):
            reports.append(rounds)
            if sum(reports) > limit:
                raise KeyboardInterrupt

        monkeypatch.setattr(batches, "progress_bar", lambda *_: contextlib.nullcontext(report))
        return reports

    return watch


def assert_same(found, wanted, names=("regret", "pulls", "reward")):
    for name in names:
        np.testing.assert_array_equal(getattr(found, name), getattr(wanted, name))


def test_finished_chunks_are_not_played_again(tmp_path, watch):
    watch(140 * 200)
    with pytest.raises(KeyboardInterrupt):
        jb.simulate(ARMS, THOMPSON, resume=tmp_path / "work", **SIZE)
    reports = watch()
    found = jb.simulate(ARMS, THOMPSON, resume=tmp_path / "work", **SIZE)
    assert 0 < reports[0] < sum(reports) == 150 * 200
    reports = watch()
    assert_same(jb.simulate(ARMS, THOMPSON, resume=tmp_path / "work", **SIZE), found)
    assert reports == [150 * 200]
    assert_same(found, jb.simulate(ARMS, THOMPSON, **SIZE))


def test_an_unfinished_chunk_goes_on_from_its_last_copy(tmp_path, watch, monkeypatch):
    monkeypatch.setattr(journal, "_SECONDS_BETWEEN", -1.0)
    watch(16 * 4)
    with pytest.raises(KeyboardInterrupt):
        jb.simulate(ARMS, THOMPSON, resume=tmp_path, **SIZE | {"num_runs": 16})
    reports = watch(0)
    with pytest.raises(KeyboardInterrupt):
        jb.simulate(ARMS, THOMPSON, resume=tmp_path, **SIZE | {"num_runs": 16})
    monkeypatch.setattr(
        regret_loop, "start_chunk", lambda stack, ids, real=regret_loop.start_chunk: real(stack, ids + 1)
    )
    watch()  # a fresh start would now give other runs
    found = jb.simulate(ARMS, THOMPSON, resume=tmp_path, **SIZE | {"num_runs": 16})
    monkeypatch.undo()
    assert_same(found, jb.simulate(ARMS, THOMPSON, **SIZE | {"num_runs": 16}))
    assert reports == [0, 16 * 4] and not list(tmp_path.glob("*unfinished*"))


@pytest.mark.integration
def test_a_record_is_kept_of_finished_and_unfinished_chunks(tmp_path, watch, monkeypatch):
    monkeypatch.setattr(journal, "_SECONDS_BETWEEN", -1.0)
    size = SIZE | {"num_runs": 64, "record": lambda state, round: {"means": state.mean()}}
    watch(32 * 200 + 32 * 4)
    with pytest.raises(KeyboardInterrupt):
        jb.simulate(ARMS, THOMPSON, resume=tmp_path, **size)
    reports = watch()
    found = jb.simulate(ARMS, THOMPSON, resume=tmp_path, **size)
    assert reports[:2] == [32 * 200, 32 * 4]
    np.testing.assert_array_equal(found.recorded["means"], jb.simulate(ARMS, THOMPSON, **size).recorded["means"])


@pytest.mark.integration
def test_the_records_of_stopped_runs_are_kept(tmp_path, watch):
    strategy = jb.Strategy(jb.policies.Uniform(), jb.stopping.Budget(9))
    for _ in range(2):
        reports = watch()
        found = jb.identify(ARMS, strategy, num_runs=8, resume=tmp_path, record=lambda state, round: round.tally.pulls)
        np.testing.assert_array_equal(found.recorded, found.pulls)
    assert reports[0] == 8 * 9 and (found.pulls.sum(1) == 9).all()


@pytest.mark.slow
def test_identification_resumes(tmp_path, watch, monkeypatch):
    monkeypatch.setattr(journal, "_SECONDS_BETWEEN", -1.0)
    strategy, size = jb.strategies.kl_lucb(jb.families.Bernoulli(), delta=0.1), {"num_runs": 600, "chunk_size": 16}
    watch(590 * 10**6)
    with pytest.raises(KeyboardInterrupt):
        jb.identify(ARMS, strategy, resume=tmp_path, **size)
    reports = watch()
    found = jb.identify(ARMS, strategy, resume=tmp_path, **size)
    assert 0 < reports[1] < sum(reports) == 600 * 10**6
    assert_same(found, jb.identify(ARMS, strategy, **size), ("stopping_time", "answer", "pulls"))
    assert found.rounds_played == jb.identify(ARMS, strategy, **size).rounds_played


@pytest.mark.slow
def test_runs_of_an_edited_stopping_rule_are_not_reused(tmp_path):
    def stopping_time(limit):
        class After(jb.StoppingRule):
            def should_stop(self, state, round):
                return round.t >= limit

        return jb.identify(ARMS, jb.Strategy(THOMPSON, After()), num_runs=4, resume=tmp_path).stopping_time[0]

    with pytest.warns(UserWarning, match="start afresh"):
        assert [stopping_time(5), stopping_time(7)] == [5, 7]


@pytest.mark.slow
def test_runs_of_edited_code_or_other_settings_are_not_reused(tmp_path):
    def policy(arm):
        class Stubborn(jb.Policy):
            def scores(self, state, key, round):
                return jnp.arange(3) == arm

        return Stubborn()

    assert jb.simulate(ARMS, policy(0), resume=tmp_path, **SIZE).pulls[0].tolist() == [200, 0, 0]
    for env, player, seed in [(ARMS, policy(1), 0), (ARMS, policy(0), 1), (jb.envs.Bernoulli([0.1] * 3), policy(0), 0)]:
        with pytest.warns(UserWarning, match="start afresh"):
            found = jb.simulate(env, player, resume=tmp_path, seed=seed, **SIZE)
        assert_same(found, jb.simulate(env, player, seed=seed, **SIZE))
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    with pytest.raises(ValueError, match="delete it"):
        jb.simulate(ARMS, policy(0), resume=tmp_path, **SIZE)
    with pytest.raises(ValueError, match="is a file"):
        jb.simulate(ARMS, policy(0), resume=path, **SIZE)


@pytest.mark.integration
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_command_resumes_after_a_kill(how, tmp_path):
    options = "simulate --means 0.2,0.3 --policy thompson --horizon 3000 --runs 20000 --json"
    command = [sys.executable, "-m", "jaxbandits", *options.split(), "--resume", tmp_path]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its child
    with subprocess.Popen(command) as process:
        while not list(tmp_path.glob("*-0.npz")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(how)
    assert process.returncode == {signal.SIGKILL: -9, signal.SIGINT: 130}[how]
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*[0-9].npz")}
    resumed, whole = (subprocess.run(own, capture_output=True, check=True) for own in (command, command[:-2]))
    assert json.loads(resumed.stdout) == json.loads(whole.stdout) and not resumed.stderr
    assert kept and all(path.stat().st_mtime_ns == when for path, when in kept.items())
