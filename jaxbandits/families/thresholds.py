"""The threshold of a stopping rule or a policy: a rate and its risks, as a pytree for a compiled loop."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.checks import ArrayLike, is_traced, one_of, risks
from .._core.fields import as_tree
from .._core.levels import Levels
from .._numerics.compiled import Compiled
from .._sequential.rates import Rate, heuristic, published_lucb, sweep_union_bound, union_bound

Counts = Float[Array, "K"]
ThresholdFunction = Callable[[Counts, Float[Array, ""]], ArrayLike]


INTERVAL_RATES = {
    "proven": union_bound,
    "heuristic": heuristic,
    "published": published_lucb,
    "sweeps": sweep_union_bound,
}


class Threshold(eqx.Module):
    """A named rate or the user's own, at one risk or a list of them."""

    name: str = eqx.field(static=True)  # "custom" for the user's own
    delta: Levels
    rate: Any = eqx.field(static=True, repr=False)
    custom: ThresholdFunction | None

    def __init__(self, threshold: str | ThresholdFunction, delta: ArrayLike, rates: Mapping[str, Rate]) -> None:
        self.delta = Levels("delta", risks(delta))
        if callable(threshold):
            self.custom = as_tree(threshold)
            self.name, self.rate = "custom", None
        else:
            self.name = one_of("threshold", threshold, rates)
            self.rate, self.custom = rates[self.name], None

    def __call__(self, counts: ArrayLike, top: int, log_union: float = 0.0) -> Float[Array, "*D"]:
        """A named rate is taken at a risk that is smaller by the factor whose logarithm is given."""
        counts, custom = jnp.asarray(counts, float), self.custom
        if custom is None:
            return self.rate(counts, jnp.asarray(self.delta.logs, float) - log_union, top)
        delta = jnp.asarray(self.delta.values, float)
        each = [jnp.asarray(custom(counts, risk), float) for risk in delta.ravel()]
        if each[0].shape:
            raise ValueError(f"The threshold function returns shape {each[0].shape}; return one number.")
        return jnp.stack(each).reshape(delta.shape)

    def check(self, num_arms: int, top: int) -> None:
        if self.custom is None or is_traced(self):
            return
        late = np.asarray(_at_a_thousand(self, num_arms, top))
        if not (np.isfinite(late) & (late > 0)).all():
            raise ValueError(
                f"The threshold function gives {late} at 1,000 pulls an arm; it must give a positive number, "
                "such as jnp.log(counts.sum() / delta)."
            )


@functools.partial(Compiled, static_argnums=(1, 2))
def _at_a_thousand(threshold: Threshold, num_arms: int, top: int) -> Array:
    return threshold(jnp.full(num_arms, 1000.0), top)
