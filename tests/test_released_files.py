"""Files that the first release wrote still open, and hold what that release read from them."""

import contextlib
import json
import sqlite3
import tarfile
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytest
import released
from released import AGENTS, PLAYED, POLICIES, RULES, STUDIES, contents, plain, rows_of

import jaxbandits as jb

with tarfile.open(released.ARCHIVE) as archive:
    FILES = {entry.name: archive.extractfile(entry).read() for entry in archive}
EXPECTED = json.loads(FILES["expected.json"])


@pytest.fixture
def unpack(tmp_path):
    def write(name):
        (tmp_path / name).write_bytes(FILES[name])
        return tmp_path / name

    return write


def assert_keeps(old, new, where="the top"):
    """Everything old is still there, under the same name. A later release may add more."""
    if isinstance(old, dict):
        assert isinstance(new, dict) and not old.keys() - new.keys(), where
        for name, part in old.items():
            assert_keeps(part, new[name], f"{where}, {name}")
    elif isinstance(old, list):
        assert isinstance(new, list) and len(new) == len(old), where
        for place, (part, same) in enumerate(zip(old, new, strict=True)):
            assert_keeps(part, same, f"{where}, {place}")
    else:
        assert new == (pytest.approx(old, rel=1e-5) if isinstance(old, float) else old), where


def old_settings(file):
    return {key: part["settings"] for key, part in EXPECTED["results"][file]["parts"] if isinstance(key, str)}


def test_the_files_cover_every_policy_and_rule_of_the_release():
    assert list(AGENTS) == list(EXPECTED["agents"]) and list(EXPECTED["results"]) == list(STUDIES)
    assert {type(PLAYED[name].policy()).__name__ for name in POLICIES} == set(EXPECTED["policy classes"])
    studied = old_settings("Comparison") | old_settings("Result")
    assert {each["policy"]["class"] for each in studied.values()} == set(EXPECTED["policy classes"])
    assert {each["stop"]["class"] for each in old_settings("Identifications").values()} == set(EXPECTED["rule classes"])


@pytest.mark.parametrize("name", AGENTS)
def test_an_agents_file_opens_with_its_whole_history(name, unpack):
    with AGENTS[name].open(unpack(f"{name}.db"), seed=7) as agent:
        assert_keeps(EXPECTED["agents"][name]["history"], plain(agent.history()))


@pytest.mark.integration
@pytest.mark.parametrize("name", PLAYED)
def test_an_agent_goes_on_from_its_file(name, unpack):
    case, old = PLAYED[name], EXPECTED["agents"][name]
    with case.open(path := unpack(f"{name}.db")) as agent:
        if "means" in old:
            np.testing.assert_allclose(agent.posterior.mean(rows_of(case)), old["means"], rtol=1e-5, atol=1e-6)
        if "verdict" in old:
            assert_keeps(old["verdict"], plain(agent.verdict()[:3]))
        last = len(old["history"]["id"])
        agent.observe(last - 1, 1)
        decision = agent.choose(case.x)
        assert decision.id == last + 1 and decision.arm in case.arms and 0 < decision.probability <= 1
        agent.observe(decision.id, 0)
    with case.open(path) as agent:
        history = plain(agent.history())
    assert history["arm"] == [*old["history"]["arm"], decision.arm]
    assert history["reward"] == [*old["history"]["reward"][:-2], 1, None, 0]


@pytest.mark.integration
@pytest.mark.parametrize("name", ["ThompsonSampling", "LUCB", "stopping-rule"])
def test_an_agent_makes_the_decisions_that_the_release_made(name, unpack):
    """Its file is emptied of rows, and is then given the same rewards again."""
    with contextlib.closing(sqlite3.connect(path := unpack(f"{name}.db"))) as file:
        file.executescript("DELETE FROM rewards; DELETE FROM decisions;")
    assert released.write_agent(name, path)["history"]["arm"] == EXPECTED["agents"][name]["history"]["arm"]


@pytest.mark.parametrize("name", STUDIES)
def test_a_result_opens_and_is_saved_again_under_the_same_names(name, unpack, tmp_path):
    found = jb.load(path := unpack(f"{name}.npz"))
    assert_keeps(EXPECTED["results"][name], contents(found))
    found.save(tmp_path / "again.npz")
    with np.load(path) as old, np.load(tmp_path / "again.npz") as new:
        assert set(old.files) <= set(new.files)
        before, after = (json.loads(file["header"].tobytes()) for file in (old, new))
    assert after["format_version"] >= before.pop("format_version")
    assert_keeps(before, after)


class Holder(jb.Policy):
    """An agent's file describes any part of its policy just as a result's settings do, and needs no compiling."""

    part: Any

    def scores(self, state, key, round):
        return jnp.zeros(round.num_arms)


@pytest.mark.parametrize("name", POLICIES | RULES)
def test_a_policy_or_a_rule_is_still_described_in_the_same_words(name, tmp_path):
    part = (POLICIES | RULES)[name]()
    if name == "LinUCB":  # a study describes it once it has seen the shape of the features
        part = part.prepare(jb.Task(3, 2), released.HORIZON)
    jb.Agent(Holder(part), released.ARMS, tmp_path / "a.db").close()
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as file:
        (text,) = file.execute("SELECT value FROM settings WHERE name = 'policy'").fetchone()
    old = old_settings("Identifications" if name in RULES else "Result" if name == "LinUCB" else "Comparison")[name]
    assert_keeps(old["stop" if name in RULES else "policy"], json.loads(text)["settings"]["part"])


@pytest.mark.integration
@pytest.mark.parametrize("name", ["Result", "Identification"])
def test_a_new_study_stores_the_old_settings(name):
    (old,) = old_settings(name).values()
    new = STUDIES[name]().settings
    machine = ("versions", "backend")
    assert all(key in new for key in machine)
    assert_keeps({key: value for key, value in old.items() if key not in machine}, new)
