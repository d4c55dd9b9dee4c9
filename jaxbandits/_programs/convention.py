"""Recording a model, and refusing one whose sites or rows break the convention."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array
from numpyro import handlers

from .._numerics.shapes import shapes_of
from .execute import Execution, is_factor
from .laws import is_discrete, unwrap
from .model import RESERVED, Model, ModelError, no_reward
from .networks import STATELESS, blames_state
from .recording import Fill, Outcome, Recording, own_handlers

FEW_ROWS = 5
MULTINOMIALS = (dist.MultinomialProbs, dist.MultinomialLogits, dist.DirichletMultinomial)

_GIVE_A_VALUE = 'give an action\'s value with numpyro.deterministic("mean_reward", ...)'


class _Counts(BaseException):
    """The reward is a vector of counts, of this shape, so the model must be recorded again."""


def first_recording(model: Model, num_arms: int | None, num_features: int | None) -> tuple[Recording, dict[str, Array]]:
    """That of one row, with the model's outcomes found. They are given as floats, as a reward is, unless that fails."""
    outcomes = {} if model.takes("reward") else _find_outcomes(model, num_arms, num_features)
    as_floats = {name: outcome._replace(whole=False) for name, outcome in outcomes.items()}
    try:
        if as_floats != outcomes:
            with contextlib.suppress(ModelError):
                return record(model, num_arms, num_features, 1, as_floats)
        try:
            return record(model, num_arms, num_features, 1, outcomes)
        except ModelError:
            record(model, num_arms, num_features, FEW_ROWS, outcomes)  # where a mistake in the shapes is plainer
            raise
    except _Counts as counts:
        return record(model, num_arms, num_features, 1, {"reward": Outcome(counts.args[0], False)})


def record(
    model: Model, num_arms: int | None, num_features: int | None, num_rows: int, outcomes: Mapping[str, Outcome]
) -> tuple[Recording, dict[str, Array]]:
    """A recording, and the traced values that the function enclosed."""
    enclosed: dict[str, Array] = {}
    with _plain_errors(model, num_arms, num_features, num_rows):
        return Recording(model, num_arms, num_features, num_rows, _check_sites, enclosed, outcomes), enclosed


def _find_outcomes(model: Model, num_arms: int | None, num_features: int | None) -> dict[str, Outcome]:
    """The arguments that default to None and name a site. A function that cannot run without them is given them."""
    parameters = inspect.signature(model.fn).parameters.items()
    optional = [n for n, p in parameters if p.default is None and n not in (*RESERVED, *model.hyperparameters)]
    found: dict[str, Outcome] = {}

    def run(model: Model, arm: Array, x: Array | None, given: dict[str, Any]) -> None:
        with own_handlers(), numpyro.validation_enabled(False), Fill(), handlers.trace() as sites:
            try:
                model(arm=arm, x=x, num_arms=num_arms, **given)
            finally:
                laws = {n: site["fn"] for n, site in sites.items() if n in optional and site["type"] == "sample"}
                found.update({n: Outcome(tuple(law.event_shape), is_discrete(law)) for n, law in laws.items()})

    def attempt(names: Sequence[str]) -> None:
        def rows(shape: tuple[int, ...], whole: bool) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((FEW_ROWS, *shape), jnp.result_type(int if whole else float))

        given = {name: rows(*found.get(name, Outcome((), False))) for name in names}
        x = None if num_features is None else rows((num_features,), False)
        shapes = shapes_of(model)
        jax.eval_shape(lambda *arguments: run(*arguments), shapes, rows((), True), x, given)

    with _plain_errors(model, num_arms, num_features, FEW_ROWS):
        try:
            attempt([])
        except Exception as error:
            try:
                attempt(optional)
            except Exception:
                raise error from None
    if not found:
        raise no_reward(model.name)
    return found


@contextlib.contextmanager
def _plain_errors(model: Model, num_arms: int | None, num_features: int | None, num_rows: int) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"The model {model.name} breaks the convention: {error}.") from None
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ModelError(
            f"The model {model.name} needs the value of an array while it is traced ({type(error).__name__}); "
            "use jax.numpy for NumPy, jnp.where for `if`, and jnp.asarray(table)[arm] to index a table."
        ) from error
    except Exception as error:
        features = "" if num_features is None else f" and {num_features} features"
        raise ModelError(
            f"The model {model.name} fails when traced with {num_arms or 'no'} arms{features} and {num_rows:,} rows "
            f"({type(error).__name__}: {' '.join(str(error).split())[:200].rstrip('.')}); "
            f"{_likely_fix(model, error)}."
        ) from error


def check_same_latents(model: Model, recordings: Sequence[Recording]) -> None:
    first, *others = ({name: var.aval.shape for name, var in each.latents.items()} for each in recordings)
    for other in others:
        if changed := sorted(first.items() ^ other.items()):
            raise ModelError(
                f"In the model {model.name}, the latent `{changed[0][0]}` changes with the number of rows; "
                "latents must be shared by all rows, so move it outside the plate over the data."
            )


def _likely_fix(model: Model, error: Exception) -> str:
    if blames_state(error):
        return STATELESS
    if not any(word in str(error).lower() for word in ("shape", "broadcast")):
        return "correct the function"
    arrays = [f"{name} {list(value.shape)}" for name, value in model.arrays.items() if value.shape]
    if arrays:
        return f"check its hyperparameters' shapes: {', '.join(arrays)}"
    return 'check the shapes, and that the site "reward" is outside any plate over the arms'


def _check_sites(run: Execution) -> None:
    observed = [n for n, s in run.sites.items() if s["type"] == "sample" and s["is_observed"] and not is_factor(s)]
    shapes = _check_outcomes(run, observed) if run.outcomes else _check_reward(run, observed)
    if not run.latents:
        raise ModelError("it has no latent site, so there is nothing to learn; give a parameter a prior")
    try:
        shapes["mean_reward"] = jnp.shape(run.declared_value())
    except NotImplementedError:
        raise ModelError(
            f"its {type(unwrap(run.likelihood)).__name__} reward has no `.mean`; {_GIVE_A_VALUE}"
        ) from None
    for what, shape in shapes.items():
        if shape not in ((), (1,), (run.num_rows,)):
            raise ModelError(
                f"on {run.num_rows} rows its {what} has shape {shape}; "
                "it must have one entry a row, as `p[arm]` and `x @ w` do"
            )


def _check_reward(run: Execution, observed: list[str]) -> dict[str, tuple[int, ...]]:
    """Returns the shapes that must have one entry a row."""
    if "reward" not in observed:
        found = f" (it observes `{observed[0]}`)" if observed else ""
        raise ModelError(f'it observes no site named "reward"{found}; write numpyro.sample("reward", ..., obs=reward)')
    if others := [name for name in observed if name != "reward"]:
        raise ModelError(
            f'it also observes `{others[0]}`; "reward" must be the only observed site, so for several outcomes give '
            "that one another name, and each an argument that defaults to None"
        )
    if type(unwrap(run.likelihood)) in MULTINOMIALS:
        raise _Counts(tuple(run.likelihood.event_shape))
    if run.likelihood.event_shape:
        raise ModelError("its reward is a vector; give each row one number, with no `.to_event()` on the reward")
    return {"reward's distribution": run.likelihood.batch_shape}


def _check_outcomes(run: Execution, observed: list[str]) -> dict[str, tuple[int, ...]]:
    """Likewise."""
    if others := [name for name in observed if name not in run.outcomes]:
        raise ModelError(f"it observes `{others[0]}`, which is no outcome; give it the argument `{others[0]}=None`")
    if unobserved := [name for name in run.outcomes if name not in observed]:
        raise ModelError(f"it does not observe its outcome `{unobserved[0]}`; write obs={unobserved[0]}")
    if "mean_reward" not in run.sites:
        what = "a Multinomial reward" if run.outcomes == ("reward",) else "outcomes in place of an argument `reward`"
        raise ModelError(f"it has {what}, so an action's value is not implied; {_GIVE_A_VALUE}")
    shapes = {}
    for name in run.outcomes:
        law = run.sites[name]["fn"]
        if tuple(law.event_shape) != jnp.shape(run.sites[name]["value"])[1:]:
            raise ModelError(f"its outcome `{name}` takes all the rows for one vector; leave out `.to_event()`")
        shapes[f"distribution of `{name}`"] = law.batch_shape
    if "reward" in run.sites and "reward" not in run.outcomes:
        if run.sites["reward"]["type"] != "deterministic":
            raise ModelError('it samples "reward", but has no such argument; use numpyro.deterministic("reward", ...)')
        shapes["reward"] = jnp.shape(run.sites["reward"]["value"])
    return shapes
