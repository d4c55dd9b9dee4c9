"""Empirical Bayes: the hyperparameters under which past experiments were most likely."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array

from .._core.cautions import ApproximationWarning
from .._core.checks import depth_of_caller, whole_number
from .._numerics.batching import full_precision
from .._numerics.compiled import Compiled
from .._programs.model import RESERVED, Model, as_model
from .._programs.ranges import is_valid, range_of, with_values
from .ascent import Summit, climbed
from .experiments import Stack, stacked

MAX_LEARNT = 200  # numbers

# Each learnt hyperparameter's name, its range, and the shape of the unconstrained numbers that it is made from.
Ranges = tuple[tuple[str, str, tuple[int, ...]], ...]


def fit_prior(
    model: Model | Callable[..., Any],
    experiments: Iterable[Mapping[str, Any]],
    learn: str | Sequence[str],
    *,
    max_steps: int = 200,
) -> Model:
    """The model with the hyperparameters that maximise the sum of past experiments' `log_evidence`.

    Each experiment has latents of its own, from the same prior. The search is optax's L-BFGS, from the model's present
    values, on a scale that keeps each hyperparameter in its range. An `ApproximationWarning` says if it did not
    converge, or if the experiments do not determine a value, as when rates vary no more than by chance. This is
    parametric empirical Bayes (Morris 1983).

    Args:
        model: A NumPyro function or a `Model`, with an exact posterior.
        experiments: For each, a dict of `fit`'s arguments `arm`, `x`, `reward`, `num_arms` and `num_features`. One
            program is compiled for each number of arms.
        learn: The names of the hyperparameters to learn, each a float or an array.
        max_steps: The most steps that the search may take.

    Examples:
        >>> import jaxbandits as jb
        >>> clicks = jb.Model(jb.models.beta_binomial, total_count=100)
        >>> past = [{"arm": [0, 1], "reward": counts, "num_arms": 2} for counts in ([3, 9], [20, 12], [1, 6])]
        >>> learnt = jb.fit_prior(clicks, past, learn=("alpha", "beta")).hyperparameters
        >>> round(float(learnt["alpha"]), 1), round(float(learnt["beta"]))
        (1.8, 19)
    """
    model = _with_learnt_bound(as_model(model), names := [learn] if isinstance(learn, str) else list(learn))
    most, stacks = whole_number("max_steps", max_steps), stacked(model, experiments)
    ranges, start = _unconstrained(stacks[0], names)

    def loss(free: np.ndarray) -> tuple[float, np.ndarray]:
        found = jax.device_get([_evidence_and_slope(free, stack, ranges) for stack in stacks])
        value = -np.concatenate([each for each, _ in found]).sum(dtype=float)
        slope = -np.sum([own for _, own in found], 0, dtype=float)
        return value if np.isfinite(value) and np.isfinite(slope).all() else np.inf, slope

    bounded = np.concatenate([np.full(np.prod(shape, dtype=int), own != "real") for _, own, shape in ranges])
    found = climbed(loss, start, bounded, most)
    values = {name: np.asarray(value, float) for name, value in _constrained(found.free, ranges).items()}
    if problem := _doubt(found, np.array([name for name, _, shape in ranges for _ in np.ndindex(shape)])):
        now = ", ".join(f"{name}={np.array2string(value, precision=4, threshold=6)}" for name, value in values.items())
        warnings.warn(
            f"fit_prior did not converge, and stopped at {now}: {problem}.", ApproximationWarning, depth_of_caller()
        )
    return Model(model, **values)


def _doubt(found: Summit, names: np.ndarray) -> str | None:
    if found.at_an_edge:
        return "that is at the edge of the values that the model allows; write the model so that any value is valid"
    if found.flat is not None:
        flat = " and ".join(dict.fromkeys(f"`{name}`" for name in names[found.flat]))
        return (
            f"the evidence has no clear peak in {flat}, as when the arms differ no more than by chance, or a value "
            "does not matter; give more experiments, learn fewer values, or start from others"
        )
    return "the evidence was still rising; raise max_steps, or start from better values" if found.rising else None


def _with_learnt_bound(model: Model, names: list[str]) -> Model:
    parameters = inspect.signature(model.fn).parameters.items()
    known = {n: p.default for n, p in parameters if n not in RESERVED and p.default is not p.empty}
    known |= model.hyperparameters
    if not names or len(set(names)) < len(names):
        raise ValueError(f"learn is {names}; name at least one hyperparameter, and each only once.")
    for name in names:
        if name not in known:
            raise ValueError(
                f"The model {model.name} has no hyperparameter `{name}`; it has {', '.join(known) or 'none'}."
            )
        if np.asarray(known[name]).dtype.kind not in "iuf":
            raise ValueError(f"`{name}` is {known[name]!r}, so it cannot be learnt; bind it to a number to start from.")
    return Model(model, **{name: np.asarray(known[name], float) for name in names})


def _onto(allowed: str) -> Any:
    return dist.biject_to(getattr(dist.constraints, allowed))


def _unconstrained(stack: Stack, names: list[str]) -> tuple[Ranges, np.ndarray]:
    ranges, parts = [], []
    for name in names:
        allowed, value = range_of(stack.program, name), stack.program.model.arrays[name]
        parts.append(free := np.asarray(_onto(allowed).inv(jnp.asarray(value, float)), float))
        if not np.isfinite(free).all():
            raise ValueError(f"`{name}` is at the end of its range; bind it to a value inside, to start from.")
        ranges.append((name, allowed, free.shape))
    if (size := sum(part.size for part in parts)) > MAX_LEARNT:
        raise ValueError(f"learn has {size:,} numbers, past the limit of {MAX_LEARNT}; learn fewer.")
    return tuple(ranges), np.concatenate([part.ravel() for part in parts])


def _constrained(free: Any, ranges: Ranges) -> dict[str, Array]:
    parts = jnp.split(jnp.asarray(free, float), np.cumsum([np.prod(shape, dtype=int) for *_, shape in ranges])[:-1])
    return {name: _onto(own)(part.reshape(shape)) for (name, own, shape), part in zip(ranges, parts, strict=True)}


@functools.partial(Compiled, static_argnums=2)
@full_precision
def _evidence_and_slope(free: Array, stack: Stack, ranges: Ranges) -> tuple[Array, Array]:
    """Each experiment's log evidence, to be added up in float64, and the gradient of their sum."""

    def total(free: Array) -> tuple[Array, Array]:
        program = with_values(stack.program, _constrained(free, ranges))
        each = stack.log_evidence(program)
        return each.sum(), jnp.where(is_valid(program), each, jnp.nan)

    slope, each = jax.grad(total, has_aux=True)(free)
    return each, slope
