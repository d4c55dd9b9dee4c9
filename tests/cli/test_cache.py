import itertools
import os
import re
import subprocess
import sys

import pytest


@pytest.mark.integration
def test_a_second_command_finds_its_loop_compiled(tmp_path):
    command = [sys.executable, "-m", "jaxbandits"]
    command += ["simulate", "--means", "0.2,0.3", "--policy", "thompson", "--json"]
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    first = subprocess.run(command, env=settings, capture_output=True, text=True, check=True)
    settings |= {"JAX_LOG_COMPILES": "1"}
    second = subprocess.run(command, env=settings, capture_output=True, text=True, check=True)
    assert "cache hit for 'jit_advance_chunk'" in second.stderr and list((tmp_path / "jaxbandits").iterdir())
    assert first.stdout == second.stdout and not first.stderr
    assert not re.search(r"^[EW]\d", second.stderr, re.MULTILINE)  # XLA's own complaints


@pytest.mark.integration
def test_a_truncated_entry_is_written_anew(tmp_path):
    (tmp_path / "t.csv").write_text("arm,n,k\na,1000,100\nb,1000,200\n")
    command = [sys.executable, "-W", "error::UserWarning", "-m", "jaxbandits", "analyze", tmp_path / "t.csv"]
    command += ["--trials", "n", "--successes", "k", "--json"]
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

    def run(**more):
        return subprocess.run(command, env=settings | more, capture_output=True, text=True, check=True)

    first = run()
    entries = sorted((tmp_path / "jaxbandits").iterdir())
    for entry, kept in zip(entries, itertools.cycle([0, 3, 500, -1])):
        entry.write_bytes(entry.read_bytes()[:kept])
    second = run()
    assert second.stdout == first.stdout and not second.stderr
    assert run(JAX_LOG_COMPILES="1").stderr.count("cache hit for") == len(entries) >= 4
