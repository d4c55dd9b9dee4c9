"""Peak memory against the horizon and the number of arms, each study in a process of its own.

Exits 1 if a hundred times the horizon takes 10% more memory, or 9,250 arms take 2 GB.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def peak_megabytes(num_arms: int, horizon: int, num_runs: int) -> float:
    """Of the command line, comparing Thompson Sampling and Bayes-UCB. Compiling sets the peak, so each starts cold."""
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "arms.csv"
        table.write_text("wins,trials\n" + "".join(f"{arm + 1},{2 * num_arms}\n" for arm in range(num_arms)))
        options = f"--successes wins --trials trials --horizon {horizon} --runs {num_runs} --no-progress".split()
        command = [sys.executable, "-m", "jaxbandits", "simulate", "--arms-from", str(table), *options]
        settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(folder) / "cache")}
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, env=settings).pid, 0)
    if status:
        sys.exit(f"The study of {num_arms} arms failed.")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print(f"{num_arms:6,} arms {num_runs:5,} runs {horizon:10,} rounds {megabytes:7.0f} MB", flush=True)
    return megabytes


def main() -> int:
    short, long = peak_megabytes(10, 10_000, 64), peak_megabytes(10, 1_000_000, 64)
    wide = peak_megabytes(9250, 2000, 16)
    print(f"A hundred times the horizon takes {long / short:.2f} times the memory.")
    return int(long > 1.1 * short or wide > 2000)


if __name__ == "__main__":
    sys.exit(main())
