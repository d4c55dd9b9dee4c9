"""Checks of users' arguments, made on the host. Each error names the argument and the fix.

Importing this module does not import JAX. Only `as_key` does, since it makes a JAX value.
"""

import inspect
import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from .._numerics.arrays import is_jax_array, loaded_jax

# What users may pass for numbers. JAX's own ArrayLike leaves out lists.
if TYPE_CHECKING:
    import jax

    ArrayLike = jax.typing.ArrayLike | Sequence[Any]
else:
    ArrayLike = npt.ArrayLike


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is being traced, so that its value cannot be checked."""
    jax = loaded_jax()
    return jax is not None and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_key(value: Any) -> bool:
    return is_jax_array(value) and (jax := loaded_jax()).dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _largest_float() -> float:
    """That of JAX's mode, which is 32-bit by default."""
    jax = loaded_jax()
    return float(np.finfo(np.float32 if jax is None else jax.numpy.result_type(float)).max)


def depth_of_caller() -> int:
    """The `stacklevel` of the first frame outside this package."""
    frame, depth = inspect.currentframe(), 0
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("jaxbandits.", "equinox.")):
        frame, depth = frame.f_back, depth + 1
    return depth


def whole_number(name: str, value: Any, low: int = 1, high: int | None = None) -> int:
    """An int in [low, high]. A float with a whole value, such as 1e6, is taken."""
    if type(value) is int and low <= value and (high is None or value <= high):
        return value
    if is_key(value):
        raise TypeError(f"{name} must be a whole number, not a key; check the order of the arguments.")
    if (isinstance(value, np.ndarray) or is_jax_array(value)) and value.shape == () and not is_traced(value):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    number = int(value)  # type: ignore[call-overload]
    if number < low:
        raise ValueError(f"{name} must be at least {low}, not {number}.")
    if high is not None and number > high:
        raise ValueError(f"{name} is {number:,}, past the limit of {high:,}; use a smaller value.")
    return number


def real_array(name: str, value: Any, ndim: tuple[int, ...] | None = None, shape_hint: str = "") -> Any:
    """A read-only float64 NumPy copy with only finite values; traced values pass with a check of shape."""
    if is_traced(value):
        array: Any = loaded_jax().numpy.asarray(value, float)
    else:
        if np.ma.is_masked(value):
            raise ValueError(f"{name} has masked entries, which are missing; drop or fill them.")
        try:
            if np.iscomplexobj(value) or np.asarray(value).dtype.kind in "USMm" or value is None:
                raise TypeError
            array = np.array(value, dtype=np.float64)
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be a number or a rectangular array of numbers.") from None
        array.flags.writeable = False
    if ndim is not None and array.ndim not in ndim:
        raise ValueError(f"{name} has shape {array.shape}, but it must be {shape_hint}.")
    require(name, array, lambda v: ~np.isnan(v), "a number; drop or fill missing values")
    limit = _largest_float()
    require(name, array, lambda v: np.abs(v) <= limit, f"finite (at most {limit:.1e} in size)")
    return array


def require(name: str, array: Any, holds: Any, wanted: str) -> None:
    """Raise, naming the first element for which `holds` is false."""
    if is_traced(array):
        return
    good = np.asarray(holds(array))
    if not good.all():
        index = np.unravel_index(np.argmin(good), good.shape)
        place = f"[{', '.join(map(str, index))}]" if index else ""
        raise ValueError(f"{name}{place} is {array[index]:.10g}, but it must be {wanted}.")


def one_of(name: str, value: Any, choices: Iterable[str]) -> str:
    """One of the named options, in any letter case and with _ for -."""
    choices = list(choices)
    if not isinstance(value, str) or (choice := value.lower().replace("_", "-")) not in choices:
        raise ValueError(f"{name} is {value!r}, but it must be one of {', '.join(map(repr, choices))}.")
    return choice


def levels(name: str, value: Any, holds: Any, wanted: str) -> Any:
    """One number, or a list of distinct ones."""
    array = real_array(name, value, (0, 1), "one number, or a list of them")
    require(name, array, holds, wanted)
    if not array.size or (not is_traced(array) and len(np.unique(array)) < array.size):
        raise ValueError(f"{name} is {np.asarray(array).tolist()}; give at least one value, and each only once.")
    return array


def risks(delta: Any) -> Any:
    if hasattr(delta, "should_stop"):
        raise ValueError(
            "delta must be a number, not a stopping rule; pair a sampling rule with yours, "
            "as in jb.Strategy(jb.policies.Tracking(family), stop)."
        )
    return levels("delta", delta, lambda v: (v > 0) & (v < 1), "between 0 and 1, such as 0.05")


def tolerance(epsilon: Any) -> Any:
    """A positive epsilon, or None for 0, so that code for a tolerance is compiled only where there is one."""
    epsilon = non_negative("epsilon", 0.0 if epsilon is None else epsilon)
    return epsilon if is_traced(epsilon) or epsilon > 0 else None


def flag(name: str, value: Any) -> bool:
    if value not in (True, False, None):
        raise ValueError(f"{name} is {value!r}, but it must be true or false.")
    return bool(value)


def non_negative(name: str, value: Any) -> Any:
    number = real_array(name, value, (0,), "one number")
    require(name, number, lambda v: v >= 0, "zero or more")
    return number


def fraction(name: str, value: Any, wanted: str = "between 0 and 1") -> Any:
    number = real_array(name, value, (0,), "one number")
    require(name, number, lambda v: (v > 0) & (v < 1), wanted)
    return number


def one_risk(delta: ArrayLike) -> float:
    return float(fraction("delta", delta))


def confidence_level(level: ArrayLike) -> float:
    return float(fraction("level", level, "between 0 and 1, such as 0.95"))


def discount_factor(discount: Any) -> Any:
    factor = real_array("discount", discount, (0,), "one number")
    require("discount", factor, lambda v: (v > 0) & (v <= 1), "above 0 and at most 1, such as 0.99")
    return factor


def arm_means(means: ArrayLike) -> Any:
    means = real_array("means", means, (1,), "a list with one mean for each arm")
    if not means.size:
        raise ValueError("means is empty, so there are no arms; give one mean for each arm.")
    return means


def arm_sds(name: str, sd: ArrayLike, num_arms: int) -> Any:
    """One standard deviation for each arm."""
    wanted = f"one number, or one for each of the {num_arms} arms"
    sd = real_array(name, sd, (0, 1), wanted)
    if sd.shape not in ((), (num_arms,)):
        raise ValueError(f"{name} has {len(sd)} entries, but it must be {wanted}.")
    require(name, sd, lambda v: v >= 0, "zero or more")
    return sd * np.ones(num_arms)


def check_top(top: int, num_arms: int) -> None:
    if top >= num_arms:
        fix = "give at least two arms" if num_arms < 2 else f"use a top of at most {num_arms - 1}"
        raise ValueError(f"The best {top} of {num_arms} arm{'s' * (num_arms > 1)} leaves nothing to identify; {fix}.")


def as_key(seed: Any, name: str = "seed") -> "jax.Array":
    """A typed JAX key from an int or from any JAX key."""
    import jax

    if is_key(seed):
        if seed.shape:
            raise ValueError(f"{name} holds keys of shape {seed.shape}; pass one key, or use jax.vmap.")
        return seed
    if _is_raw_key(seed):
        return jax.random.wrap_key_data(seed)
    if is_traced(seed):
        return jax.random.key(seed)
    # The same key as jax.random.key(number), which drops the high word when 64-bit mode is off.
    return jax.random.wrap_key_data(jax.numpy.asarray(_seed_words(seed, name)), impl="threefry2x32")


def as_generator(seed: Any) -> np.random.Generator:
    """A NumPy generator that is seeded with the words of `as_key(seed)`. An int does not need JAX."""
    if is_key(seed):
        seed = loaded_jax().random.key_data(as_key(seed))
    elif not _is_raw_key(seed):
        seed = _seed_words(seed, "seed")
    return np.random.default_rng(np.asarray(seed))


def _is_raw_key(seed: Any) -> bool:
    return getattr(seed, "shape", None) == (2,) and seed.dtype == np.uint32


def _seed_words(seed: Any, name: str) -> np.ndarray:
    try:
        number = whole_number(name, seed, 0, 2**64 - 1)
    except TypeError:
        raise TypeError(f"{name} must be an int or a JAX key, not {seed!r}.") from None
    return np.array(divmod(number, 2**32), np.uint32)
