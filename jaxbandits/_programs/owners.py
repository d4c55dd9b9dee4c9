"""Following an axis of a latent through a primitive, to prove that each arm's entry uses only its own."""

import math
from collections.abc import Sequence
from typing import Any

from .labels import ARM, ELEMENTWISE, MIXED, PULLED, Label, Owner, SiteAxis


def axes_indexed_by_arm(eqn: Any, index: Label) -> list[int]:
    axes = eqn.params["dimension_numbers"].start_index_map
    return [axis for column, axis in enumerate(axes) if index.copy == ARM or column in index.arm_columns]


def owners_of(eqn: Any, operands: Sequence[Label]) -> dict[SiteAxis, Owner]:
    owners: dict[SiteAxis, Owner] = {}
    for position, operand in enumerate(operands):
        for key, owner in operand.owners.items():
            moved = _follow_axis(eqn, operands, position, owner) if isinstance(owner, int) else owner
            owners[key] = moved if owners.get(key, moved) == moved else MIXED
    return owners


def _follow_axis(eqn: Any, operands: Sequence[Label], position: int, axis: int) -> Owner:
    """Where an operand's arm axis is in the result."""
    name, params = eqn.primitive.name, eqn.params
    before, after = eqn.invars[position].aval.shape, eqn.outvars[0].aval.shape
    if name in ELEMENTWISE:
        return axis
    if name == "broadcast_in_dim":
        return params["broadcast_dimensions"][axis]
    if name == "transpose":
        return list(params["permutation"]).index(axis)
    if name == "reshape" and params["dimensions"] is None:
        outer = math.prod(before[:axis])
        fits = (i for i, size in enumerate(after) if size == before[axis] and math.prod(after[:i]) == outer)
        return next(fits, MIXED)
    if name in (
        "squeeze",
        "reduce_sum",
        "reduce_max",
        "reduce_min",
        "reduce_prod",
        "reduce_and",
        "reduce_or",
    ):
        gone = params["dimensions" if name == "squeeze" else "axes"]
        return MIXED if axis in gone else axis - sum(other < axis for other in gone)
    if name in ("slice", "concatenate"):
        return axis if after[axis] == before[axis] else MIXED
    if name == "stack":
        return axis + (params["axis"] <= axis)
    if name == "cumsum":
        return MIXED if params["axis"] == axis else axis
    if name in ("cholesky", "triangular_solve"):
        return axis if axis < len(before) - 2 else MIXED
    if name == "dot_general":
        return _follow_through_product(eqn, position, axis)
    if name == "gather" and position == 0:
        return _follow_through_gather(eqn, operands[1], axis)
    if name == "gather" and axis < len(before) - 1:  # each entry of the index picks for itself
        return [place for place in range(len(after)) if place not in params["dimension_numbers"].offset_dims][axis]
    return MIXED


def _follow_through_product(eqn: Any, position: int, axis: int) -> Owner:
    contracted, batch = eqn.params["dimension_numbers"]
    if axis in contracted[position]:
        return MIXED
    if axis in batch[position]:
        return list(batch[position]).index(axis)
    free = [
        (side, i)
        for side in (0, 1)
        for i in range(eqn.invars[side].aval.ndim)
        if i not in (*contracted[side], *batch[side])
    ]
    return len(batch[0]) + free.index((position, axis))


def _follow_through_gather(eqn: Any, index: Label, axis: int) -> Owner:
    numbers, sizes = eqn.params["dimension_numbers"], eqn.params["slice_sizes"]
    if axis in axes_indexed_by_arm(eqn, index):
        return PULLED if sizes[axis] == 1 else MIXED
    if axis in numbers.operand_batching_dims:
        paired = numbers.start_indices_batching_dims[numbers.operand_batching_dims.index(axis)]
        return [place for place in range(eqn.outvars[0].aval.ndim) if place not in numbers.offset_dims][paired]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    if axis in dropped or axis in numbers.start_index_map or sizes[axis] != eqn.invars[0].aval.shape[axis]:
        return MIXED
    return numbers.offset_dims[axis - sum(other < axis for other in dropped)]
