"""Telling a forked process, in which JAX's threads are gone and a call that needs them never returns."""

import os
import sys
import threading

_jax_is_stranded = False


def _after_fork() -> None:
    global _jax_is_stranded
    _jax_is_stranded = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _has_only_pythons_threads() -> bool:
    """Linux lists a process's threads. Elsewhere, a fork that came before this import goes unseen."""
    try:
        return len(os.listdir("/proc/self/task")) <= threading.active_count()
    except OSError:
        return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
    if _has_only_pythons_threads():
        _after_fork()


def fork_error(cause: str) -> RuntimeError:
    return RuntimeError(
        f"This process is a fork of one that {cause}; start it with multiprocessing's 'spawn' method and open the "
        "agent there, or fork before JAX first computes anything (in Gunicorn, without --preload)."
    )


def refuse_stranded_jax() -> None:
    if _jax_is_stranded:
        raise fork_error("had started JAX, which would hang here")
