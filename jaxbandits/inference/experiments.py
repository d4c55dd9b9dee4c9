"""Many past experiments, stacked so that their evidence is one compiled sum."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .._core.columns import in_order, names_of
from .._numerics.choice import either
from .._programs.model import Model, ModelError
from .._programs.program import Program, read_program
from .._programs.validate import validate
from .auto import Auto
from .composite import engine_for, is_exact
from .exact import Exact
from .fit import num_features_in
from .model_rows import check_model_rows
from .rows import Rows

_ARGUMENTS = ("arm", "x", "reward", "num_arms", "num_features")


class Stack(NamedTuple):
    """Experiments of one shape. Each is padded with copies of its last row."""

    program: Program
    rows: Rows  # with the experiments on a leading axis
    real: Bool[Array, "E n"]

    def log_evidence(self, program: Program) -> Float[Array, "E"]:
        """Under its own program with other hyperparameters."""
        prior = engine_for(Exact(), program).prior(program, jax.random.key(0))

        def step(posterior: Any, row: tuple[Rows, Array]) -> tuple[Any, None]:
            after = posterior.observe(*row[0])
            return either(row[1], after, posterior), None

        return jax.vmap(lambda *rows: lax.scan(step, prior, rows)[0].log_evidence())(self.rows, self.real)


def stacked(model: Model, experiments: Iterable[Mapping[str, Any]]) -> list[Stack]:
    """Check every experiment, as `fit` would. Those of one shape are checked together, unless one is at fault."""
    if isinstance(experiments, Mapping | str) or hasattr(experiments, "columns"):
        raise TypeError("experiments must be a list, with a dict of fit's arguments for each experiment.")
    groups: dict[tuple[Any, ...], dict[int, Mapping[str, Any]]] = {}
    for number, experiment in enumerate(experiments):
        groups.setdefault(_numbered(number, _shape_of, experiment), {})[number] = experiment
    stacks, names = [], None
    for shape, members in groups.items():
        names = names or next(filter(None, (names_of(each.get("x")) for each in members.values())), None)
        program = _numbered(next(iter(members)), _program, model, *shape)
        check = functools.partial(_checked, program, names)
        try:
            rows, sizes = _together(check, list(members.values()))
        except (TypeError, ValueError, KeyError):
            each = [_numbered(number, check, experiment) for number, experiment in members.items()]
            rows, sizes = jax.tree.map(lambda *parts: np.concatenate(parts), *each), [len(own.arm) for own in each]
        stacks += _padded(program, rows, np.array(sizes))
    if not stacks:
        raise ValueError("experiments has no rows, so there is nothing to learn from; give at least one.")
    return stacks


def _numbered(number: int, work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except (TypeError, ValueError) as error:
        raise type(error)(f"In experiments[{number}]: {error}") from None


def _shape_of(experiment: Mapping[str, Any]) -> tuple[Any, ...]:
    if not isinstance(experiment, Mapping):
        raise TypeError(f"It must be a dict of fit's arguments, not a {type(experiment).__name__}.")
    if unknown := [name for name in experiment if name not in _ARGUMENTS]:
        raise ValueError(f"There is no argument `{unknown[0]}`; give only {', '.join(_ARGUMENTS)}.")
    if experiment.get("reward") is None:
        raise ValueError("It has no `reward`; give one for each row.")
    width = experiment.get("num_features") or num_features_in(experiment.get("x"), experiment["reward"])
    return np.asarray(experiment.get("num_arms")).item(), width


def _program(model: Model, num_arms: int | None, num_features: int | None) -> Program:
    program = read_program(model, num_arms, num_features)
    validate(program)
    if not is_exact(Auto(), program):
        raise ModelError(
            f"fit_prior differentiates a closed form, and the model {model.name} has none; see jb.explain for the "
            "reason, and use a conjugate model."
        )
    engine_for(Exact(), program).check(program)
    return program


def _checked(program: Program, names: tuple[Any, ...] | None, experiment: Mapping[str, Any]) -> Rows:
    return check_model_rows(program, experiment.get("arm"), in_order(experiment.get("x"), names), experiment["reward"])


def _together(check: Callable[[Mapping[str, Any]], Rows], members: list[Mapping[str, Any]]) -> tuple[Rows, list[int]]:
    """It takes only plain columns of equal lengths."""

    def joined(columns: list[Any]) -> Any:
        if all(column is None for column in columns):
            return None
        if isinstance(columns[0], Mapping) and all(column.keys() == columns[0].keys() for column in columns):
            return {name: joined([column[name] for column in columns]) for name in columns[0]}
        if any(isinstance(column, Mapping | np.ma.MaskedArray) or hasattr(column, "columns") for column in columns):
            raise TypeError
        lengths.add(tuple(map(len, columns)))
        return np.concatenate(columns)

    lengths: set[tuple[int, ...]] = set()
    whole = {name: joined([each.get(name) for each in members]) for name in ("arm", "x", "reward")}
    (sizes,), rows = lengths, check(whole)
    if sum(sizes) != len(rows.arm):
        raise ValueError
    return rows, list(sizes)


def _padded(program: Program, rows: Rows, sizes: np.ndarray) -> list[Stack]:
    """A stack holds the experiments that have at least a quarter as many rows as its longest."""
    starts, left, stacks = np.cumsum(sizes) - sizes, sizes > 0, []
    while left.any():
        longest = sizes[left].max()
        own = left & (4 * sizes >= longest)
        places = starts[own, None] + np.minimum(np.arange(longest), sizes[own, None] - 1)
        columns = jax.tree.map(functools.partial(np.take, indices=places, axis=0), rows)
        stacks.append(Stack(program, *jax.device_put((columns, np.arange(longest) < sizes[own, None]))))
        left &= ~own
    return stacks
