"""A model as it is now, together with what is proved about it.

Each public call traces the function afresh, since it or anything that it reads may have changed. Proofs and compiled
programs are keyed on what the trace computes, and never on the function's identity.
"""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._core.checks import depth_of_caller, whole_number
from .._numerics.compiled import remembered
from .._numerics.shapes import shapes_of
from .conjugacy import Form, NotConjugate, prove
from .convention import FEW_ROWS, check_same_latents, first_recording, record
from .dependence import check_dependence
from .execute import Execution, Latents, Site, blank
from .hierarchy import Hierarchy, prove_hierarchy
from .model import Model, ModelError, as_model
from .positions import rows_to_read, uses_positions
from .recording import Recording, Replayable, row_shapes
from .structure import Structure, trace_structure

MAX_ARMS = 10_000_000
_SOME_ROWS = 11
_COMPARED_ROWS = 67  # for a function that cannot be read on many


@dataclasses.dataclass(frozen=True, eq=False)
class Proof:
    """What holds for every value of the hyperparameters. Exactly one of `form` and `obstacle` is set."""

    row: Replayable
    rows: Replayable  # a few, to compare with one at a time
    uses_positions: bool
    looks_up: bool  # whether it indexes by a feature or a latent, so that each row must be checked
    structure: Structure
    form: Form | None
    obstacle: str | None
    hierarchy: Hierarchy | str  # or what stood in the way of one


class Pinned:
    """Stands in for a model's function once it is traced, and equals any other with the same code and trace."""

    is_part = False

    def __init__(self, model: Model, num_arms: int | None, num_features: int | None, key: Any, proof: Proof) -> None:
        self.__wrapped__, self.__name__, self.__signature__ = model.fn, model.name, inspect.signature(model.fn)
        self.sizes, self.proof = (num_arms, num_features), proof
        self.shapes, self.constants = _shapes(model), model.constants
        # An agent's file describes the function, so two that are written differently stay apart.
        self._key = key, getattr(getattr(model.fn, "__code__", None), "co_code", None)

    def __call__(self, **arguments: Any) -> Any:
        return self.__wrapped__(**{name: value for name, value in arguments.items() if name.isidentifier()})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pinned) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A jaxpr cannot be pickled, so the function is traced again when it is loaded."""
        return _pinned_again, (
            Model._of(self.__wrapped__, self.shapes, self.constants),
            self.sizes,
            self.proof.row.digest,
        )


def _shapes(model: Model) -> dict[str, Any]:
    return {name: shapes_of(array) for name, array in model.arrays.items()}


def _pinned_again(model: Model, sizes: tuple[int | None, int | None], digest: bytes) -> Pinned:
    fn = read_program(model, *sizes).model.fn
    assert isinstance(fn, Pinned)
    if fn.proof.row.digest != digest:
        warnings.warn(
            f"The model {model.name} no longer computes what it did when this was pickled, or JAX has changed, so the "
            "results may be wrong; fit it again.",
            stacklevel=depth_of_caller(),
        )
    return fn


class Program(eqx.Module):
    """A pinned model, for a given number of arms and of features."""

    model: Model
    num_arms: int | None = eqx.field(static=True)  # None where the model takes neither `arm` nor `num_arms`
    num_features: int | None = eqx.field(static=True)  # None where it takes no `x`
    feature_names: tuple[Any, ...] | None = eqx.field(static=True, repr=False, default=None)

    @property
    def proof(self) -> Proof:
        assert isinstance(self.model.fn, Pinned)
        return self.model.fn.proof

    @property
    def structure(self) -> Structure:
        return self.proof.structure

    @property
    def layout(self) -> dict[str, tuple[int, ...]]:
        """The shape of each outcome in a row. It is empty where a row has one reward."""
        return self.proof.row.layout

    @property
    def num_blocks(self) -> int:
        """One for each arm where they are independent, and otherwise one."""
        return (self.num_arms or 1) if self.structure.coupling is None else 1

    @property
    def is_conditional(self) -> bool:
        """Whether it is part of a model, given some of that one's discrete latents."""
        return any(name.startswith("given ") for name in self.model.arrays)

    def _start(self, arm: Array, x: Array | None, outcomes: Mapping[str, Array] | None = None) -> Any:
        row = jnp.reshape(x, (1, -1)) if x is not None and self.num_features else None
        seen = outcomes and {name: jnp.reshape(outcomes[name], (1, *shape)) for name, shape in self.layout.items()}
        return self.proof.row.start(self.model.arrays, jnp.reshape(arm, 1), row, seen)

    def run(
        self,
        latents: Latents | Callable[[Site], Array],
        arm: Array,
        x: Array | None,
        outcomes: Mapping[str, Array] | None = None,
    ) -> Execution:
        """Run the model on the one row that the proofs are about: a scalar arm, x[d], and outcomes, or else 1s."""
        run = self.proof.row.replay(values := self._start(arm, x, outcomes), latents)
        return dataclasses.replace(run, stray=self.proof.row.strays(values, True)) if self.proof.looks_up else run

    def run_without_data(self, latents: Latents | Callable[[Site], Array]) -> Execution:
        """Run the model for its priors, which no row affects."""
        return self.proof.row.replay(self._start(jnp.int32(0), jnp.ones(self.num_features or 0)), latents)

    def always_strays(self, latents: Latents, arm: Array) -> Array:
        """Whether it indexes past the end of an array for this arm, whatever the features."""
        self.proof.row.replay(values := self._start(arm, jnp.ones(self.num_features or 0)), latents)
        found = self.proof.row.strays(values, False)
        return jnp.bool_(False) if found is None else found

    def over_actions(self, fn: Callable[[Array, Array | None], Any], x: Array | None) -> Any:
        """Map fn(arm, features) over the actions of a round, putting them on the last axis."""
        x = x if self.num_features else None
        count = self.num_arms if x is None else len(x)
        return jax.vmap(fn, out_axes=-1)(jnp.arange(count, dtype=jnp.int32), x)


def read_program(model: Model | Callable[..., Any], num_arms: int | None, num_features: int | None) -> Program:
    """Trace a model, unless it is pinned already. This needs no values, so it works under jit."""
    model = as_model(model)
    if num_arms is not None:
        num_arms = whole_number("num_arms", num_arms, high=MAX_ARMS)
    if not model.takes("arm") and not model.takes("num_arms"):
        num_arms = None
    elif num_arms is None:
        raise ModelError(f"The model {model.name} has arms; say how many with num_arms.")
    if not model.takes("x"):
        num_features = None
    elif num_features is None:
        raise ModelError(
            f"The model {model.name} takes features `x`, but none are given; pass num_features, or x itself."
        )
    else:
        num_features = whole_number("num_features", num_features)
    if isinstance(fn := model.fn, Pinned):
        shapes = _shapes(model)
        same = all(shapes.get(name) == shape for name, shape in fn.shapes.items()) and fn.constants == model.constants
        if same and fn.sizes == (num_arms, num_features) and len(shapes) == len(fn.shapes) + fn.proof.row.num_enclosed:
            return Program(model, num_arms, num_features)
        model = Model._of(fn.__wrapped__, {n: v for n, v in model.arrays.items() if n.isidentifier()}, model.constants)
    if (
        getattr(model.fn, "__globals__", {}).get("__name__", "").startswith("jaxbandits.models.")
    ):  # these read nothing that can change
        key = model.fn, tuple(_shapes(model).items()), model.constants, num_arms, num_features, jnp.result_type(float)
        fn = remembered(key, lambda: _pin(model, num_arms, num_features).fn)
        return Program(Model._of(fn, model.arrays, model.constants), num_arms, num_features)
    return Program(_pin(model, num_arms, num_features), num_arms, num_features)


def _pin(model: Model, num_arms: int | None, num_features: int | None) -> Model:
    def on(num_rows: int) -> Recording:
        return record(model, num_arms, num_features, num_rows, row.outcomes)[0]

    def how_many() -> int:
        few, some = on(FEW_ROWS), on(_SOME_ROWS)
        check_same_latents(model, [row, few, some])
        return rows_to_read(few, some) or _COMPARED_ROWS

    row, enclosed = first_recording(model, num_arms, num_features)
    many = on(remembered((_pin, row.digest), how_many))
    readable = many.num_rows != _COMPARED_ROWS
    arrays = dict(sorted((model.arrays | enclosed).items()))

    def proved() -> Proof:
        few = on(FEW_ROWS) if readable else many
        check_same_latents(model, [row, many])
        proof = proof_of(whole, row, num_arms, num_features, whole=True)
        with jax.core.eval_context():
            return dataclasses.replace(proof, rows=few, uses_positions=readable and uses_positions(many, row, few))

    whole, key = Model._of(model.fn, arrays, model.constants), (row.digest, many.digest, model.name, num_arms)
    return Model._of(Pinned(model, num_arms, num_features, key, remembered(key, proved)), arrays, model.constants)


def proof_of(model: Model, row: Replayable, num_arms: int | None, num_features: int | None, whole: bool) -> Proof:
    """As far as one row shows it. Only a `whole` model must follow the convention."""
    shapes = Model._of(model.fn, _shapes(model), model.constants)
    with jax.core.eval_context():
        reread = functools.partial(trace_structure, shapes, row, num_arms, num_features)
        structure = reread(check=check_dependence if whole else None)
        facts = row, row, False, _looks_up(shapes, row, num_features), structure
        form, hierarchy = (_attempt(rule, structure, reread, num_arms) for rule in (prove, prove_hierarchy))
    return Proof(*facts, None, form, hierarchy) if isinstance(form, str) else Proof(*facts, form, None, hierarchy)


def _attempt(rule: Callable[..., Any], *arguments: Any) -> Any:
    """What the rule proves, or else what stood in its way."""
    try:
        return rule(*arguments)
    except NotConjugate as obstacle:
        return str(obstacle)


def _looks_up(model: Model, row: Replayable, num_features: int | None) -> bool:
    def stray(arrays: dict[str, Any], *data: Any) -> Array | None:
        row.replay(values := row.start(arrays, *data), blank)
        return row.strays(values, True)

    return jax.eval_shape(stray, model.arrays, *row_shapes(row, num_features)) is not None
