"""Whether a model's `mean_reward` is another quantity than the mean of its rewards, such as a profit or a wait."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray

from .._core.checks import is_traced
from .._numerics.compiled import Compiled
from .drawing import draw_row
from .execute import Execution, Site, drawn_with, shape_of
from .laws import can_sample, is_discrete, unwrap
from .outcomes import reward_of
from .program import Program
from .stable import stabilised

_NUM_PROBLEMS, _MAX_ARMS, _NUM_DRAWS = 128, 128, 2048
_KINDS = _FROM_PRIOR, _NEAR_ZERO, _FAR, _TIED = range(4)  # of problem; in the last, all arms have the same latents
_SURE = 8.0  # standard errors
_ROUNDING = 1e-5


def ranks_otherwise(program: Program) -> bool:
    """Whether it is seen to put two actions in the other order, or to tell apart two whose rewards are alike."""
    if not program.structure.has_reward:
        return True
    if not program.structure.declares_value or is_traced(program):
        return False
    with jax.core.eval_context(), np.errstate(invalid="ignore"):
        values, means, errors = (np.asarray(part, float) for part in _values_and_means(program))
        slack = _SURE * errors + 10 * _ROUNDING * np.abs(means)
        if program.layout:  # draws that are all alike may have missed a rare event
            slack = np.where(errors > 0, slack, np.inf)
        better = (values - _ROUNDING * np.abs(values))[:, :, None] > values[:, None]
        worse = (means + slack)[:, :, None] < (means - slack)[:, None]
        alike = means[:, :, None] == means[:, None]
        if program.layout:  # where no draw had a reward, that says little
            alike &= (errors > 0)[:, None]
        worse[_TIED :: len(_KINDS)] |= alike[_TIED :: len(_KINDS)]
        return bool(np.isnan(means).all() or (better & worse).any())


def _mean_and_error(run: Execution, key: PRNGKeyArray) -> tuple[Array, Array]:
    """Of the reward: its formula where it has one, and otherwise from draws."""
    law = stabilised(run.likelihood)
    try:
        if type(unwrap(law)) is not dist.Cauchy:
            return run.per_row(law.mean)[0], jnp.zeros(())
    except NotImplementedError:
        if not can_sample(run.likelihood):
            return jnp.full((), jnp.nan), jnp.zeros(())
    return _from_draws(lambda key: run.per_row(law.sample(key))[0], key)


def _from_draws(draw: Callable[[PRNGKeyArray], Array], key: PRNGKeyArray) -> tuple[Array, Array]:
    draws = jax.vmap(draw)(jax.random.split(key, _NUM_DRAWS))
    squares = jnp.square(draws - draws.mean())
    heavy = squares.max() > 0.1 * squares.sum()  # then the draws do not show the mean
    return draws.mean(), jnp.where(heavy, jnp.inf, jnp.sqrt(squares.sum()) / _NUM_DRAWS)


@Compiled
def _values_and_means(program: Program) -> tuple[Array, Array, Array]:
    count = program.num_arms or 8
    arms = np.unique(np.linspace(0, count - 1, _MAX_ARMS).round()).astype(np.int32)

    def of_problem(key: PRNGKeyArray, kind: Array) -> tuple[Array, Array, Array]:
        prior_key, x_key, reward_key, key = jax.random.split(key, 4)
        drawn = drawn_with(prior_key)

        def choose(site: Site) -> Array:
            nonlocal key
            if is_discrete(site["fn"]):
                return drawn(site)
            (key, own), transform = jax.random.split(key), dist.biject_to(site["fn"].support)
            free = jax.random.uniform(own, transform.inverse_shape(shape_of(site)), float, -2, 2)
            if getattr(site["fn"].support, "base_constraint", site["fn"].support) is dist.constraints.real:
                free *= jnp.where(kind == _FAR, 10 ** jax.random.uniform(x_key, (), float, 0, 4), 1)
            anywhere = transform(jnp.where(kind == _TIED, free.ravel()[0], free))
            return jnp.where(kind == _FROM_PRIOR, drawn(site), anywhere) if can_sample(site["fn"]) else anywhere

        latents = {name: site["value"] for name, site in program.run_without_data(choose).latents.items()}

        def of_action(arm: Array, x: Array) -> tuple[Array, Array, Array]:
            run = program.run(latents, arm, x)
            if not run.outcomes:
                return run.value()[0], *_mean_and_error(run, reward_key)
            if program.structure.undrawn:
                return run.value()[0], jnp.full((), jnp.nan), jnp.zeros(())
            return run.value()[0], *_from_draws(
                lambda key: reward_of(program, arm, x, draw_row(program, latents, key, arm, x)), reward_key
            )

        x = 2 * jax.random.uniform(x_key, (len(arms), program.num_features or 0))
        return jax.vmap(of_action)(jnp.asarray(arms), jnp.where(kind == _TIED, x[:1], x))

    keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), _NUM_PROBLEMS)
    return jax.vmap(of_problem)(keys, jnp.arange(_NUM_PROBLEMS) % len(_KINDS))
