"""Neural networks: the sites that NumPyro's wrappers make, and a tree of weights as a hyperparameter."""

import hashlib
import re
import traceback
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from .._core.checks import is_traced, require
from .graph import kept, summary

STATELESS = (
    "a network may keep no state and draw no random numbers, so remove any BatchNorm and dropout, or call a fixed "
    "network directly, in inference mode"
)
_COMPLAINTS = re.compile(
    r'needs PRNG|``rngs`` argument|collection "batch_stats"|Cannot mutate (BatchStat|RngCount)|BatchNorm\.__call__'
)
_STATEFUL_LAYERS = ("equinox.nn._batch_norm", "equinox.nn._dropout")


def is_weights(site: Mapping[str, Any]) -> bool:
    """Whether a wrapper in `numpyro.contrib.module` registers a network's weights here. Nothing optimises them."""
    return site["type"] == "param" and site["name"].endswith("$params")


def is_state(site: Mapping[str, Any]) -> bool:
    """Whether such a wrapper keeps a network's running statistics or random keys here."""
    return site["type"] == "mutable" and site["name"].endswith("$state")


def blames_state(error: Exception) -> bool:
    """Whether this is Flax's or Equinox's complaint that a layer was not given its state or its key."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__))
    return bool(_COMPLAINTS.search(str(error))) or any(module in _STATEFUL_LAYERS for module in modules)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | jax.Array)


def is_tree_of_arrays(value: Any) -> bool:
    """Whether it is a pytree that holds arrays, and is neither one array nor a distribution."""
    if hasattr(value, "__array__") or isinstance(value, dist.Distribution):
        return False
    return any(map(_is_array, jax.tree.leaves(value)))


def stacks(value: Any) -> bool:
    """Whether its parts make one array."""
    try:
        jax.eval_shape(jnp.asarray, value)
    except (TypeError, ValueError):
        return False
    return True


class Weights:
    """A private copy of a pytree of arrays, which can be static because it is compared by what it holds.

    Attributes:
        kind: The name of the tree's class.
        digest: Of the leaves and their paths. It is the same in any process.
    """

    def __init__(self, name: str, tree: Any) -> None:
        found, self._structure = jax.tree.flatten_with_path(tree)
        paths, leaves = [jax.tree_util.keystr(path) for path, _ in found], [leaf for _, leaf in found]
        if is_traced(leaves):
            raise TypeError(
                f"The hyperparameter {name} is a tree of traced arrays, but a tree is static; bind it outside jit, "
                "vmap and grad, or let the model's function enclose it."
            )
        for path, leaf in zip(paths, leaves, strict=True):
            if _is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating):
                require(name + path, np.asarray(leaf, float), lambda v: v == v, "a number")
        self._leaves = [np.array(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        named = [getattr(leaf, "__name__", leaf) for leaf in leaves]  # such as an activation function
        self.kind, self.digest = type(tree).__name__, hashlib.sha256(summary([paths, named])).hexdigest()

    def tree(self, convert: Callable[[Any], Any] = kept) -> Any:
        """With new containers each time, since NumPyro's wrappers write into those that they are given."""
        leaves = [convert(leaf) if _is_array(leaf) else leaf for leaf in self._leaves]
        return jax.tree.unflatten(self._structure, leaves)

    def _key(self) -> tuple[Any, ...]:
        return self.digest, self._structure, [leaf for leaf in self._leaves if not _is_array(leaf)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Weights) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """As a tree, since Equinox's structures hold a marker that pickle would duplicate."""
        return Weights, (self.kind, self.tree())

    def __repr__(self) -> str:
        return f"<{self.kind} with sha256 {self.digest}>"


def unpacked(constants: tuple[tuple[str, Any], ...], convert: Callable[[Any], Any] = kept) -> dict[str, Any]:
    """A model's static hyperparameters, with each tree in the form in which it was given."""
    return {name: value.tree(convert) if isinstance(value, Weights) else value for name, value in constants}
