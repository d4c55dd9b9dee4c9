"""The rates beta against which evidence is weighed. Each takes the arms' counts, as floats, and log(delta)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from .._core.checks import ArrayLike, is_traced, one_of, risks
from .._core.levels import Levels
from .._numerics.compiled import Compiled
from .._numerics.roots import invert_log_remainder
from ..families.base import Family
from ..families.standard import Bernoulli, Gaussian

Counts = Float[Array, "K"]
ThresholdFunction = Callable[[Counts, Float[Array, ""]], ArrayLike]


def heuristic(counts: Counts, log_delta: Array, top: int) -> Array:
    """log((log t + 1) / delta), with t the total pulls. It errs more than delta at very small gaps."""
    return jnp.log(jnp.log(counts.sum()) + 1) - log_delta


def bernoulli(counts: Counts, log_delta: Array, top: int) -> Array:
    """log(2 t m (K - m) / delta): Garivier and Kaufmann (2016), Theorem 10."""
    return jnp.log(2 * counts.sum()) + _log_pairs(counts, top) - log_delta


def kaufmann_koolen(counts: Counts, log_delta: Array, top: int) -> Array:
    """For any one-parameter exponential family: Kaufmann and Koolen (2021), Theorem 7, for each pair."""
    x = (_log_pairs(counts, top) - log_delta) / 2
    y = (1 + invert_log_remainder(x) + math.log(math.pi**2 / 3)) / 2
    root, knee = 1 + invert_log_remainder(y - 1), 1 / math.log(1.5)
    calibration = 2 * jnp.where(root >= knee, jnp.exp(1 / root) * root, 1.5 * (y + math.log(knee)))
    return 6 * jnp.log(1 + _log_half(counts)) + 2 * calibration


def gaussian(counts: Counts, log_delta: Array, top: int) -> Array:
    """Their Theorem 9. Every lambda in it gives a valid rate, so the least on a grid is valid too."""
    x = (_log_pairs(counts, top) - log_delta) / 2
    # Copies, since jax 0.10 confuses one array's conversions to two precisions.
    scales, offsets = (part.astype(jnp.result_type(float)) for part in _gaussian_lines())
    return 4 * jnp.log(4 + _log_half(counts)) + 2 * (offsets + scales * x[..., None]).min(-1)


@functools.cache
def _gaussian_lines() -> tuple[np.ndarray, np.ndarray]:
    rate = 1 - np.geomspace(1e-4, 0.3, 64)
    g = 2 * rate - 2 * rate * np.log(4 * rate) + np.log(special.zeta(2 * rate)) - np.log1p(-rate) / 2
    return 1 / rate, g / rate


def proven_rate(family: Family) -> Callable[[Counts, Array, int], Array]:
    """The lowest of those three that is proven for the family."""
    return {Bernoulli: bernoulli, Gaussian: gaussian}.get(type(family), kaufmann_koolen)


def fixed_schedule(counts: Counts, log_delta: Array, top: int) -> Array:
    """log(t / delta) + 2 log log(6 t): Kaufmann, Cappé and Garivier (2014), Theorem 4."""
    return jnp.log(counts.sum()) - log_delta + 2 * jnp.log(jnp.log(6 * counts.sum()))


def iterated_logarithm(counts: Counts, log_delta: Array, top: int) -> Array:
    """Their Theorem 3, which holds for equal variances and small enough delta."""
    return -log_delta + 0.75 * jnp.log(jnp.maximum(-log_delta, 1)) + 1.5 * jnp.log(1 + _log_half(counts))


def union_bound(counts: Counts, log_delta: Array, top: int) -> Array:
    """log(11.1 K t**1.1 / delta) at round t, which costs delta zeta(1.1) / 11.1 over all arms and rounds."""
    return math.log(11.1 * len(counts)) + 1.1 * jnp.log(_rounds(counts)) - log_delta


def sweep_union_bound(counts: Counts, log_delta: Array, top: int) -> Array:
    """The same, where a round is a sweep of the remaining arms."""
    return math.log(11.1 * len(counts)) + 1.1 * jnp.log(counts.max()) - log_delta


def published_lucb(counts: Counts, log_delta: Array, top: int) -> Array:
    """log x + log log x, with x = 405.5 K t**1.1 / delta: Kaufmann and Kalyanakrishnan (2013), Theorem 1."""
    log_x = union_bound(counts, log_delta, top) + math.log(405.5 / 11.1)
    return log_x + jnp.log(log_x)


def _log_pairs(counts: Counts, top: int) -> float:
    return math.log(top * (len(counts) - top))


def _log_half(counts: Counts) -> Array:
    return jnp.log(jnp.maximum(counts.sum() / 2, 1))


def _rounds(counts: Counts) -> Array:
    """LUCB's round. Under any other sampling rule it is kept at least every count, as the union bound needs."""
    return jnp.maximum((counts.sum() - len(counts)) / 2 + 1, counts.max())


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

    def __init__(self, threshold: str | ThresholdFunction, delta: ArrayLike, rates: dict[str, Any]) -> None:
        self.delta = Levels("delta", risks(delta))
        if callable(threshold):
            self.custom = threshold if isinstance(threshold, eqx.Module) else jax.tree_util.Partial(threshold)
            self.name, self.rate = "custom", None
        else:
            self.name = one_of("threshold", threshold, rates)
            self.rate, self.custom = rates[self.name], None

    def __call__(self, counts: ArrayLike, top: int) -> Float[Array, "*D"]:
        counts, custom = jnp.asarray(counts, float), self.custom
        if custom is None:
            return self.rate(counts, jnp.asarray(self.delta.logs, float), top)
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
