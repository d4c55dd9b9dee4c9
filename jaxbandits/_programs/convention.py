"""Recording a model, and refusing one whose sites or rows break the convention."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from .execute import Execution, is_factor
from .laws import unwrap
from .model import Model, ModelError
from .networks import STATELESS, blames_state
from .recording import Recording


def record(
    model: Model, num_arms: int | None, num_features: int | None, num_rows: int
) -> tuple[Recording, dict[str, Array]]:
    """A recording, and the traced values that the function enclosed."""
    enclosed: dict[str, Array] = {}
    try:
        return Recording(model, num_arms, num_features, num_rows, _check_sites, enclosed), enclosed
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
    if "reward" not in observed:
        found = f" (it observes `{observed[0]}`)" if observed else ""
        raise ModelError(f'it observes no site named "reward"{found}; write numpyro.sample("reward", ..., obs=reward)')
    if others := [name for name in observed if name != "reward"]:
        raise ModelError(f'it also observes `{others[0]}`; "reward" must be the only observed site')
    if not run.latents:
        raise ModelError("it has no latent site, so there is nothing to learn; give a parameter a prior")
    try:
        value = run.declared_value()
    except NotImplementedError:
        raise ModelError(
            f"its {type(unwrap(run.likelihood)).__name__} reward has no `.mean`; "
            'give an action\'s value with numpyro.deterministic("mean_reward", ...)'
        ) from None
    if type(unwrap(run.likelihood)) in (dist.MultinomialProbs, dist.MultinomialLogits):
        raise ModelError(
            "its Multinomial reward is a vector; give each trial a row with a Categorical reward, whose posterior is "
            "the same"
        )
    if run.likelihood.event_shape:
        raise ModelError("its reward is a vector; give each row one number, with no `.to_event()` on the reward")
    for what, shape in {
        "reward's distribution": run.likelihood.batch_shape,
        "mean_reward": jnp.shape(value),
    }.items():
        if shape not in ((), (1,), (run.num_rows,)):
            raise ModelError(
                f"on {run.num_rows} rows its {what} has shape {shape}; "
                "it must have one entry a row, as `p[arm]` and `x @ w` do"
            )
