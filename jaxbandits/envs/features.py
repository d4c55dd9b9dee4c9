"""Where an environment's features come from: a fixed array, or a function that draws them."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.checks import ArrayLike, real_array
from .._core.fields import as_tree
from .._programs.graph import trace

FeatureSource = ArrayLike | Callable[[PRNGKeyArray], ArrayLike]


class NormalFeatures(eqx.Module):
    """Fresh, independent normal features for each action, of mean squared length 1."""

    num_arms: int = eqx.field(static=True)
    num_features: int = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray) -> Float[Array, "K d"]:
        return jax.random.normal(key, (self.num_arms, self.num_features)) / self.num_features**0.5


def as_features(name: str, source: FeatureSource, ndim: tuple[int, ...], wanted: str) -> tuple[Any, tuple[int, ...]]:
    """Fixed features, or a function of a key that gives fresh ones, as a pytree; and their shape."""
    if not callable(source):
        features = real_array(name, source, ndim, wanted)
        shape = features.shape
    else:
        features = as_tree(source)
        first, second = (trace(draw_features, features, jax.random.key(0))[0] for _ in range(2))
        shape = first.outputs[0].aval.shape
        if first.digest != second.digest:
            raise ValueError(
                f"{name} gives different numbers for the same key, and the first would be used in every round; "
                "draw with jax.random and that key, not with NumPy."
            )
    if len(shape) not in ndim or 0 in shape:
        raise ValueError(f"{name} has shape {shape}, but it must be {wanted}, and not empty.")
    return features, shape


def draw_features(source: Any, key: PRNGKeyArray) -> Array:
    return jnp.asarray(source(key) if callable(source) else source, float)
