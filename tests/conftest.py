"""Statistical tests are seeded. Each says how often it would fail by chance under a new seed."""

import gc
import os
import time
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import settings

from jaxbandits._execution import devices

matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
gc.set_threshold(50_000)  # tracing makes many objects that stay alive, and collecting them often is slow


@pytest.fixture(autouse=True, scope="session")
def own_cache_folder(tmp_path_factory):
    """For the compiled programs that the command line keeps."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def data_file():
    def find(name):
        folder = Path(os.environ.get("JAXBANDITS_DATA", Path(__file__).parents[2] / "shared" / "data"))
        if not (folder / name).is_file():
            pytest.skip(f"{name} is public data that is not shipped; set JAXBANDITS_DATA to its folder")
        return folder / name

    return find


@pytest.fixture
def compilations():
    """A list that grows with each program that XLA compiles."""
    events = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def loops(monkeypatch):
    """A list that grows with each call of a study's compiled loop, whether or not an earlier test compiled it."""
    calls, run = [], devices._run
    monkeypatch.setattr(devices, "_run", lambda step, *args: calls.append(step.__name__) or run(step, *args))
    return calls


@pytest.fixture(scope="session")
def maps_counted():
    return {"at": 0.0}


@pytest.fixture(autouse=True)
def free_compiled_code(maps_counted):
    """Compiled kernels each hold memory maps, and XLA crashes when a process has more than Linux's 65,530."""
    yield
    if time.monotonic() - maps_counted["at"] < 2:  # counting takes longer than most tests
        return
    maps, maps_counted["at"] = Path("/proc/self/maps"), time.monotonic()
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()
