"""Named arrays as shapes, and as parts of one vector."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp


def shapes_of(tree: Any) -> Any:
    """The tree with only the shape and type of each leaf, for tracing."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)), tree)


def unpacked(vectors: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """The last axis, cut into consecutive parts with these shapes."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        end = start + math.prod(shape)
        parts[name], start = vectors[..., start:end].reshape((*vectors.shape[:-1], *shape)), end
    return parts
