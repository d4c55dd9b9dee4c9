"""What the command line keeps between processes is found again only by all that it depends on."""

import jax
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits._execution import program_cache
from jaxbandits._studies.blocks import advance_chunk, start_chunk
from jaxbandits._studies.setup import make_problem


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXBANDITS_CACHE_PROGRAMS", "1")
    monkeypatch.setattr(type(jax.config), "values", property(lambda _, old=jax.config.values: old | settings))
    settings = {"jax_compilation_cache_dir": str(tmp_path)}

    def of(policy=None, means=(0.2, 0.5), function=start_chunk, **changed):
        problem = make_problem(jb.envs.Bernoulli(means), policy or jb.policies.UCB1(), 10)
        settings.update(changed)
        return program_cache._place(function, (problem,), jax.devices()[0])

    return of


def test_numbers_share_an_entry_and_forms_do_not(place, monkeypatch):
    thompson = jb.policies.ThompsonSampling
    assert place() == place(means=(0.9, 0.1))
    assert place(thompson(jb.models.beta_bernoulli)) == place(thompson(jb.Model(jb.models.beta_bernoulli)))
    places = [
        place(),
        place(means=(0.1, 0.2, 0.3)),
        place(function=advance_chunk),
        place(jb.policies.Uniform()),
        place(thompson(jb.models.beta_bernoulli)),
        place(thompson(jb.Model(jb.models.beta_bernoulli, alpha=np.ones(2)))),
        place(thompson(jb.models.beta_bernoulli, inference=jb.inference.Grid())),
        place(jax_default_prng_impl="rbg"),
    ]
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    places.append(place())
    monkeypatch.setattr(program_cache, "_code", lambda: "another release")
    places.append(place())
    assert None not in places and len(set(places)) == len(places)


class Mine(jb.policies.UCB1):
    pass


def mine(arm, num_arms, reward=None):
    jb.models.beta_bernoulli(arm=arm, num_arms=num_arms, reward=reward)


def test_the_users_code_is_never_kept(place):
    assert place(Mine()) is None and place(jb.policies.ThompsonSampling(mine)) is None


def test_python_keeps_nothing_unless_asked(place, monkeypatch):
    assert place(jax_enable_compilation_cache=False) is None
    monkeypatch.delenv("JAXBANDITS_CACHE_PROGRAMS")
    assert place(jax_enable_compilation_cache=True) is None
