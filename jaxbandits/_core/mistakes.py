"""The usual mistakes in a user's own policy, stopping rule or environment, named in the user's terms."""

import contextlib
import difflib
import functools
import inspect
import traceback
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


def wrong_kind(name: str, wanted: str, value: Any, fix: str) -> TypeError:
    if isinstance(value, type):
        return TypeError(f"{name} must be {wanted}, not the class {value.__name__}; call it, as in {value.__name__}().")
    return TypeError(f"{name} must be {wanted}, not a {type(value).__name__}; {fix}.")


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "jaxbandits"


def _methods(kinds: list[type]) -> dict[str, Any]:
    return {
        name: method
        for kind in reversed(kinds)
        for name in vars(kind)
        if not name.startswith("_") and inspect.isfunction(method := inspect.unwrap(getattr(kind, name, len)))
    }


@functools.lru_cache(maxsize=256)
def check_methods(kind: type) -> tuple[str, ...]:
    """Refuse a method that the driver could not call. Return a caution for each that seems meant for it, and is not."""
    hooks, own = (_methods([base for base in kind.__mro__ if is_ours(base) == ours]) for ours in (True, False))
    used, cautions = {name for method in own.values() for name in method.__code__.co_names}, []
    for name, method in own.items():
        given = inspect.signature(method)
        if name in hooks:
            wanted = list(inspect.signature(hooks[name]).parameters)
            try:
                given.bind(*wanted)
            except TypeError:
                if not isinstance(inspect.getattr_static(kind, name), staticmethod):
                    raise TypeError(
                        f"{kind.__name__}.{name} takes ({', '.join(given.parameters)}); write it as "
                        f"{name}({', '.join(wanted)})."
                    ) from None
        elif name not in used:
            meant = ["update"] if "reward" in given.parameters else difflib.get_close_matches(name, hooks, 1, 0.85)
            if meant and meant[0] not in own:
                cautions.append(f"{kind.__name__}.{name} is never called; name it {meant[0]} if it is meant to be.")
    return tuple(cautions)


def check_fields(part: Any) -> None:
    for path, leaf in jax.tree.leaves_with_path(part):
        if not isinstance(leaf, jax.Array | np.ndarray | np.number | np.bool_ | int | float):
            raise TypeError(
                f"{type(part).__name__}{jax.tree_util.keystr(path)} is a {type(leaf).__name__}, not a number "
                "or an array; declare it with equinox.field(static=True)."
            )


@contextlib.contextmanager
def plain_tracing_errors(culprit: str | None = None) -> Iterator[None]:
    """Name the method that asked for the value of a traced array, or else the `culprit`."""
    try:
        yield
    except _NEEDS_A_VALUE as error:
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            ours = frame.f_globals.get("__name__", "").partition(".")[0] in ("jaxbandits", "equinox")
            if not ours and isinstance(owner := frame.f_locals.get("self"), eqx.Module):
                culprit = f"{type(owner).__name__}.{frame.f_code.co_name}, at line {line},"
                break
        if culprit is None:
            raise
        raise TypeError(
            f"{culprit} needs the value of a traced array; use jnp.where for if, & and | for and and or, and "
            "jax.numpy for math and NumPy, or declare a size with equinox.field(static=True)."
        ) from error
