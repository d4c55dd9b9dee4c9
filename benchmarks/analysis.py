"""Set `analyze` beside GrowthBook's statistics for the width of its intervals, and beside pandas for speed.

    python benchmarks/analysis.py PYTHON_WITH_GBSTATS

Exits 1 if an interval is over 1.25 times as wide as GrowthBook's; if the command takes more than two seconds beyond
three times `pandas.read_csv` on a million rows; or if it needs over 2 GB for ten million.
"""

import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import jaxbandits as jb

NARROW, DAILY = ["arm", "reward"], ["day", "arm", "p", "reward"]
WIDE = ["user_id", "when", "day", "country", "arm", "p", "reward", "revenue", "orders"]
CASES = [
    (NARROW, ""),
    (NARROW, "--control old"),
    (NARROW, "--control old --split equal"),
    (DAILY, "--control old --period day"),
    (DAILY, "--control old --propensity p --time day"),
    (WIDE, "--control old --propensity p --time when"),
    (WIDE, "--control old --reward revenue --denominator orders --unit user_id --time when"),
]


def widths(peer_python: str) -> int:
    """Each case has a lift of three standard errors, where a verdict is close."""
    cases, rng, failures = [], np.random.default_rng(0), 0
    for rate, size in itertools.product((0.02, 0.2), (10**3, 10**4, 10**5, 10**6)):
        cases.append([size, round(size * rate), round(size * rate + 3 * (2 * size * rate * (1 - rate)) ** 0.5)])
    command = [peer_python, "-I", str(Path(__file__).with_name("gbstats_peer.py"))]
    peer = json.loads(subprocess.run(command, check=True, input=json.dumps(cases).encode(), capture_output=True).stdout)
    print(" rate   rows an arm   tilts    bets   likelihood ratio   (times the width of gbstats' interval)")
    for (size, *wins), theirs in zip(cases, peer, strict=True):
        reward = np.concatenate([np.arange(size) < own for own in wins]).astype(int)
        log = pd.DataFrame({"arm": np.repeat(["old", "new"], size), "reward": reward}).iloc[rng.permutation(2 * size)]
        reports = [jb.analyze(log, **own) for own in ({"control": "old"}, {"control": "old", "split": "equal"}, {})]
        tilts, bets, ratio = ((own.lead_high - own.lead_low).max() / theirs for own in reports)
        print(f"{wins[0] / size:5}{size:14,}{tilts:8.2f}{bets:8.2f}{ratio:19.2f}", flush=True)
        failures += max(tilts, bets) > 1.25
    return failures


def write_log(path: Path, columns: list[str], millions: int) -> None:
    """The lift keeps the evidence near the threshold, where the first crossing takes longest to find."""
    rng, size, total = np.random.default_rng(0), 10**6, millions * 10**6
    for part in range(millions):
        arm, second = rng.integers(2, size=size), (part * size + np.arange(size)) * 1_209_600 // total
        orders = rng.poisson(0.1 + 1.8 * arm / total**0.5)
        table = {
            "user_id": 10**8 + 2 * rng.integers(total, size=size) + arm,
            "when": np.datetime64("2026-03-01") + second.astype("timedelta64[s]"),
            "day": 1 + second // 86_400,
            "country": rng.choice(["DE", "FR", "US"], size),
            "arm": np.array(["old", "new"])[arm],
            "p": 0.5,
            "reward": np.minimum(orders, 1),
            "revenue": (orders * rng.lognormal(3, 1, size)).round(2),
            "orders": orders,
        }
        pd.DataFrame(table)[columns].to_csv(path, mode="a" if part else "w", header=not part, index=False)


def seconds_for_pandas(path: Path) -> float:
    began = time.perf_counter()
    pd.read_csv(path)
    return time.perf_counter() - began


def cost(path: Path, options: str) -> tuple[float, float]:
    """The whole command's seconds and megabytes."""
    began, command = time.perf_counter(), [sys.executable, "-m", "jaxbandits", "analyze", str(path), *options.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"analyze {options} failed.")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def long_logs(folder: Path) -> int:
    """The files are written and read in another process, since a child's peak memory starts from its parent's."""
    failures, small, large = 0, folder / "small.csv", folder / "large.csv"
    print("columns   pandas (s)   analyze (s)   limit (s)   ten million: (s)   (MB)   options")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for columns, group in itertools.groupby(CASES, lambda case: case[0]):
            for path, millions in ((small, 1), (large, 10)):
                pool.submit(write_log, path, columns, millions).result()
            for _, options in group:
                theirs = min(pool.submit(seconds_for_pandas, small).result() for _ in range(3))
                ours, (seconds, memory) = min(cost(small, options)[0] for _ in range(3)), cost(large, options)
                print(
                    f"{len(columns):7}{theirs:13.2f}{ours:14.2f}{3 * theirs + 2:12.2f}{seconds:19.0f}{memory:7,.0f}   "
                    f"{options}",
                    flush=True,
                )
                failures += ours > 3 * theirs + 2 or memory > 2000
    return failures


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    warnings.filterwarnings("ignore", "After .* so it has lapsed", jb.ExperimentWarning)
    with tempfile.TemporaryDirectory(dir=".") as name:
        sys.exit(int(long_logs(Path(name)) + widths(sys.argv[1]) > 0))
