"""An agent beside other threads and processes."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jaxbandits as jb

THOMPSON, ARMS = jb.policies.ThompsonSampling(jb.models.beta_bernoulli), ["a", "b", "c"]
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs os.fork.")

FORKING = """
import gc, os, signal, weakref

def in_child(*calls):
    "The child runs the finalizers of an exit. JAX's own would never return."
    if (child := os.fork()) == 0:
        signal.alarm(60)
        for call in calls:
            try:
                call()
                print("done", flush=True)
            except RuntimeError as error:
                print("refused" if "fork" in str(error) and "spawn" in str(error) else error, flush=True)
        weakref.finalize._exitfunc()
        gc.collect()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def new_agent(path=None):
    import jaxbandits as jb
    return jb.Agent(jb.policies.Uniform(), ["a", "b"], path)
"""


def printed(script, folder):
    done = subprocess.run(
        [sys.executable, "-c", FORKING + script], cwd=folder, capture_output=True, text=True, timeout=170
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@needs_fork
@pytest.mark.integration
def test_a_fork_is_refused_and_leaves_its_parents_transaction_alone(tmp_path):
    script = """
import threading
import jaxbandits
in_child(lambda: new_agent("early.db").choose())  # JAX has not started yet
agents = [new_agent("a.db"), new_agent()]
for agent in agents:
    agent.choose()
inside, go_on, add = threading.Event(), threading.Event(), agents[0]._replica.store.add_reward
agents[0]._replica.store.add_reward = lambda *row: (add(*row), inside.set(), go_on.wait())
writer = threading.Thread(target=agents[0].observe, args=(1, 1.0), daemon=True)
writer.start()
inside.wait()
in_child(agents[0].choose, agents[0].history, agents[1].choose, lambda: agents[1].observe(1, 0), agents[0].close)
in_child(lambda: new_agent("a.db"), lambda: new_agent("b.db"), new_agent)
in_child(lambda: (agents[0]._replica.store.close(), agents.clear(), gc.collect()))
print(os.path.exists("a.db-journal"), os.path.exists("b.db"))
go_on.set()
writer.join()
print(new_agent("a.db").history().reward[0], agents[0].choose().id)
"""
    wanted = ["done", *["refused"] * 4, "done", *["refused"] * 3, "done", "True", "False", "1.0", "2"]
    assert printed(script, tmp_path) == wanted


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc.")
@pytest.mark.integration
def test_a_fork_before_the_import_is_seen_too(tmp_path):
    script = "import jax\njax.numpy.ones(2).sum()\nin_child(new_agent)\nprint(new_agent().choose().id)"
    assert printed(script, tmp_path) == ["refused", "1"]


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="It needs POSIX signals.")
@pytest.mark.parametrize(
    "holding, call",
    [
        (["BEGIN IMMEDIATE"], lambda agent, path: agent.choose()),
        (["BEGIN", "SELECT * FROM decisions"], lambda agent, path: agent.observe(1, 1)),
        (["BEGIN EXCLUSIVE"], lambda agent, path: agent.history()),
        (["BEGIN EXCLUSIVE"], lambda agent, path: jb.Agent(THOMPSON, ARMS, path)),
    ],
    ids=["begin", "commit", "read", "open"],
)
def test_ctrl_c_is_heard_while_another_holds_the_lock(holding, call, tmp_path):
    agent = jb.Agent(THOMPSON, ARMS, path := tmp_path / "a.db")
    first = agent.choose()
    with contextlib.closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as other:
        for statement in holding:
            other.execute(statement).fetchall()
        interrupt = threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
        give_up = threading.Timer(20, other.rollback)
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            interrupt.start(), give_up.start()
            call(agent, path)
        signal.signal(signal.SIGINT, before)
        give_up.cancel()
        assert other.in_transaction
        threading.Timer(0.2, other.rollback).start()  # and a longer wait than SQLite's own is no error
        assert [first, agent.choose()] == jb.Agent(THOMPSON, ARMS).choose_many(2)
    assert agent.history().reward.isna().all()


def test_a_sync_reaches_the_platter_on_macos(tmp_path):
    assert jb.Agent(THOMPSON, ARMS, tmp_path / "a.db")._replica.store._db.execute("PRAGMA fullfsync").fetchone() == (1,)


def test_threads_share_agents_and_a_file(tmp_path):
    agents = [jb.Agent(THOMPSON, ARMS, tmp_path / "a.db") for _ in range(2)]
    agents[0].observe(agents[0].choose().id, 1)

    def play(number):
        agent = agents[number % 2]
        agent.observe(id := agent.choose().id, id % 2)
        with pytest.raises(ValueError, match="already has"):
            agent.observe(id, 0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(play, range(40)))
    rows = agents[1].history()
    assert rows.reward.tolist() == [id % 2 for id in range(1, 42)]
    wanted = [(own.sum() + 1) / (len(own) + 2) for arm in ARMS for own in [rows.reward[rows.arm == arm]]]
    for agent in agents:
        np.testing.assert_allclose(agent.posterior.mean(), wanted, rtol=1e-6)
