"""Keeping compiled programs between commands."""

import contextlib
import glob
import os
import re
import sys
from pathlib import Path

# JAX's warning. It goes on to compile the program, but never writes over an entry, so the warning would recur for good.
UNREADABLE = r"Error reading persistent compilation cache entry for '(.+?)': "


def use_persistent_cache() -> None:
    """Through environment variables, so that `--help` need not import JAX and a user's own settings win."""
    if "jax" not in sys.modules:
        home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(home, "jaxbandits"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        os.environ.setdefault("JAXBANDITS_CACHE_PROGRAMS", "1")


def discard_unreadable(warning: str) -> bool:
    """If this is that warning, delete the program's entries, so that JAX writes it anew; and say whether they went."""
    if (match := re.match(UNREADABLE, warning)) is None:
        return False
    import jax

    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    with contextlib.suppress(OSError):
        for entry in folder.glob(f"{glob.escape(match[1])}-*-cache"):  # the warning does not say which of them it is
            entry.unlink(missing_ok=True)
        return folder.is_dir()
    return False
