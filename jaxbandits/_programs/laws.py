"""Taking a site's distribution apart into its traced arrays and a fixed pattern, and putting it together again.

NumPyro's own classes are rebuilt as they were. A distribution with any of the user's code in it has its methods traced,
since that code can be edited, and can read globals, just as the model can.
"""

import hashlib
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray

from .graph import Graph, kept, summary, trace
from .indices import strays
from .stable import stabilised

_OBJECTS = (dist.Distribution, dist.transforms.Transform, dist.constraints.Constraint)
_PLAIN = (type(None), bool, int, float, str, np.generic, np.dtype)


def is_discrete(distribution: dist.Distribution) -> bool:
    try:
        return bool(distribution.support.is_discrete)
    except (AttributeError, NotImplementedError):
        return False


def unwrap(distribution: dist.Distribution) -> dist.Distribution:
    """The distribution inside any `expand`, plate or `to_event`, which change no density."""
    while type(distribution) in (dist.ExpandedDistribution, dist.Independent):
        distribution = distribution.base_dist
    return distribution


def unmasked(distribution: dist.Distribution) -> tuple[dist.Distribution, Any]:
    """The distribution inside any masks, and which rows they leave in."""
    inner, bare, mask = distribution, distribution, True
    while type(inner) in (dist.ExpandedDistribution, dist.MaskedDistribution):
        if type(inner) is dist.MaskedDistribution:
            bare, mask = inner.base_dist, inner._mask if mask is True else mask & inner._mask
        inner = inner.base_dist
    return bare, mask


def family_of(distribution: dist.Distribution) -> type:
    """The exact class that the model used, inside any plate."""
    inner = unwrap(distribution)
    return inner.family if isinstance(inner, TracedLaw) else type(inner)


def can_sample(distribution: dist.Distribution) -> bool:
    inner = unwrap(distribution)
    return not isinstance(inner, TracedLaw) or inner._sample.graph is not None


def given_parameters(law: dist.Distribution) -> dict[str, Any]:
    """Lazy attributes, such as a covariance derived from its Cholesky factor, are not the user's."""
    numbers = jax.Array | np.ndarray | np.number | int | float
    return {name: vars(law)[name] for name in law.arg_constraints if isinstance(vars(law).get(name), numbers)}


class _Method:
    """A traced method. One that failed raises its error only if it is called: a likelihood needs no sampler."""

    def __init__(self, method: Callable[..., Any], *arguments: Any, checked: bool = True) -> None:
        self.checked = checked  # whether an index past an end makes the result NaN
        self.graph: Graph | None = None
        self.enclosed: list[Any] = []
        try:
            self.graph, self.enclosed = trace(method, *arguments)
        except Exception as error:
            self.missing, self.problem = isinstance(error, NotImplementedError), f"{type(error).__name__}: {error}"

    def __call__(self, *arguments: Any) -> Array:
        if self.graph is None:
            raise (NotImplementedError if self.missing else ValueError)(self.problem)
        values = self.graph.start([*arguments, *self.enclosed])
        (found,) = self.graph.evaluate(values, self.graph.outputs)
        stray = strays(self.graph, values, (), varying=False) if self.checked else None
        return found if stray is None else jnp.where(stray, jnp.nan, found)


class TracedLaw(dist.Distribution):
    """A user's distribution, at the one shape that its site has."""

    def __init__(self, site: dict[str, Any], shape: tuple[int, ...], sampled: bool) -> None:
        whole, law = site["fn"], unwrap(site["fn"])
        sound, sample_shape = stabilised(law), site["kwargs"].get("sample_shape", ())
        for name, value in given_parameters(law).items():
            setattr(self, name, value)
        self.family, self.arg_constraints, self._support = type(law), dict(law.arg_constraints), law.support
        self._log_prob = _Method(sound.log_prob, jax.ShapeDtypeStruct(shape, jnp.result_type(_kind(law))))
        self._mean = _Method(lambda: stabilised(whole).mean)
        if sampled:
            key = jax.ShapeDtypeStruct((), jax.random.key(0, impl="threefry2x32").dtype)
            self._sample = _Method(lambda key: stabilised(whole).sample(key, sample_shape), key, checked=False)
        self._batch_shape = whole.shape()[: len(whole.shape()) - len(law.event_shape)]
        self._event_shape = law.event_shape

    @property
    def support(self) -> Any:
        return self._support

    @property
    def mean(self) -> Array:
        return self._mean()

    def log_prob(self, value: Array) -> Array:
        return self._log_prob(value)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        return self._sample(key)


def _kind(law: dist.Distribution) -> type:
    return int if is_discrete(law) else float


def _has_own_code(part: Any) -> bool:
    """Whether anything in it is neither data nor NumPyro's own."""
    if isinstance(part, _OBJECTS):
        return not type(part).__module__.startswith("numpyro.") or _has_own_code(vars(part))
    if isinstance(part, list | tuple | dict):
        return any(map(_has_own_code, part.values() if isinstance(part, dict) else part))
    return not isinstance(part, (*_PLAIN, jax.Array, np.ndarray, weakref.ref))


def frozen(site: dict[str, Any], shape: tuple[int, ...], sampled: bool) -> dist.Distribution:
    """The site's distribution, with none of the user's code left in it. `shape` is that of its value."""
    if not _has_own_code(site["fn"]):
        return site["fn"]
    law = TracedLaw(site, shape, sampled)
    return law.to_event(site["fn"].event_dim - law.event_dim)


class _Slot(NamedTuple):
    place: int


class _Object(NamedTuple):
    kind: type
    attributes: dict[str, Any]


def take_apart(part: Any, arrays: list[Any]) -> Any:
    """A pattern, in which each traced array is replaced by its place in `arrays`, to which it is added."""
    if isinstance(part, jax.core.Tracer):
        arrays.append(part)
        return _Slot(len(arrays) - 1)
    if isinstance(part, (*_OBJECTS, _Method)):
        count, attributes = len(arrays), take_apart(vars(part), arrays)
        shared = isinstance(part, dist.constraints.Constraint) and len(arrays) == count  # some are compared by identity
        return part if shared else _Object(type(part), attributes)
    if isinstance(part, dict):
        return {name: take_apart(value, arrays) for name, value in part.items()}
    if type(part) in (list, tuple):
        return type(part)(take_apart(value, arrays) for value in part)
    if isinstance(part, weakref.ref):  # a transform's memory of its inverse
        return None
    return kept(part) if isinstance(part, np.ndarray) else part


def put_together(pattern: Any, array_at: Callable[[int], Any]) -> Any:
    """The inverse of `take_apart`."""
    if isinstance(pattern, _Slot):
        return array_at(pattern.place)
    if isinstance(pattern, _Object):
        whole: Any = object.__new__(pattern.kind)
        vars(whole).update(put_together(pattern.attributes, array_at))
        return whole
    if isinstance(pattern, dict):
        return {name: put_together(value, array_at) for name, value in pattern.items()}
    if type(pattern) in (list, tuple):
        return type(pattern)(put_together(value, array_at) for value in pattern)
    return pattern


def fixed_parts(pattern: Any) -> list[Any]:
    """Everything in a pattern that is not a container, in order."""
    if isinstance(pattern, dist.constraints.Constraint):
        return [type(pattern), *fixed_parts(vars(pattern))]
    if isinstance(pattern, dict):
        return fixed_parts(list(pattern.items()))
    if isinstance(pattern, list | tuple) and not isinstance(pattern, _Slot):
        return ["(", *(leaf for part in pattern for leaf in fixed_parts(part)), ")"]
    return [pattern]


def digest_of(pattern: Any) -> bytes:
    parts = [part.digest if isinstance(part, Graph) else summary(part) for part in fixed_parts(pattern)]
    return hashlib.sha256(b",".join(parts)).digest()


BINOMIALS = (dist.BinomialProbs, dist.BinomialLogits)
