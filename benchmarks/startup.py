"""How long a short command takes with a warm cache, beside importing what it cannot do without.

The commands take turns, and each figure is the least of its turns. Exits 1 if a ratio is past its limit.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TURNS = 7
JAX, PANDAS = "import jax, numpyro", "import pandas, scipy.special"
# Each command, the import that it is set against, and the largest ratio allowed.
COMMANDS = {
    "simulate --means 0.1,0.2 --horizon 10": (JAX, 1.75),
    "identify --means 0.1,0.9 --runs 10": (JAX, 2.5),
    "analyze counts.csv --trials visits --successes sales": (PANDAS, 2.5),
}


def seconds(arguments: list[str], folder: str) -> float:
    settings, began = os.environ | {"XDG_CACHE_HOME": os.path.join(folder, "cache")}, time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, env=settings, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> int:
    runs = {code: ["-c", code] for code in (JAX, PANDAS)}
    runs |= {command: ["-m", "jaxbandits", *command.split()] for command in COMMANDS}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "counts.csv").write_text("arm,visits,sales\na,5000,250\nb,5000,290\nc,5000,340\n")
        first, *later = ({name: seconds(run, folder) for name, run in runs.items()} for _ in range(TURNS + 1))
    least, missed = {name: min(turn[name] for turn in later) for name in runs}, False
    print(f"{'command':56}{'first':>8}{'cached':>9}{'import':>9}{'ratio':>7}")
    for command, (code, limit) in COMMANDS.items():
        ratio = least[command] / least[code]
        print(f"{command:56}{first[command]:6.2f} s{least[command]:7.2f} s{least[code]:7.2f} s{ratio:7.2f}")
        missed |= ratio > limit
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
