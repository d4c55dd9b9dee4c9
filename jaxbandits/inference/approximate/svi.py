"""Stochastic variational inference, with NumPyro's autoguides and optax's optimisers."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import optax
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.infer import autoguide
from numpyro.infer.util import log_density

from ..._core.checks import real_array, require, whole_number
from ..._numerics.bits import portable_key
from ..._numerics.choice import either
from ..._numerics.matrices import times
from ..._programs.density import Density
from ..._programs.recording import own_handlers
from .audit import Outline
from .points import Cloud, PointEngine, needs_new_draws, prior_draws
from .target import Target
from .weights import Spread, effective_size, resample

_MAX_PASSES = 16
_DRAWS_A_STEP, _DRAWS_CHECKED = 16, 256
_GAUSSIAN = (autoguide.AutoNormal, autoguide.AutoDiagonalNormal, autoguide.AutoMultivariateNormal)
_UNSUITED = (autoguide.AutoDelta, autoguide.AutoLaplaceApproximation, autoguide.AutoDAIS, autoguide.AutoSemiDAIS)


class Fit(NamedTuple):
    """The guide is over u, where the latents are centre + root @ u. That leaves it no scale to be tuned for."""

    centre: Float[Array, "p"]
    root: Float[Array, "p p"]
    params: Any  # the guide's, unconstrained
    stuck: Array


class SVI(PointEngine):
    """Draws from a variational guide, fitted on minibatches from a warm start. For large contextual models.

    Between fits, new rows reweight the draws. The guide is fitted again after a batch of a fifth of all rows, or when
    fewer than 60% of the draws are effective. A fit repeats its steps until the gradient has vanished. It is automatic
    differentiation variational inference (Kucukelbir et al. 2017).

    Args:
        guide: A class from `numpyro.infer.autoguide`, or a `functools.partial` of one. The default is full-rank;
            `AutoNormal` is cheaper, but ignores correlations.
        optimizer: An optax optimiser, or better the function that makes one from a learning rate.
        learning_rate: For that function. The latents are standardised, so it does not depend on their scale.
        num_steps: Steps between checks of the gradient: 200 for a mean-field or full-rank guide, else 2,000.
        batch_size: Rows in a step.
        num_samples: Draws kept from the guide.

    Examples:
        >>> import optax
        >>> import jaxbandits as jb
        >>> from numpyro.infer.autoguide import AutoNormal
        >>> engine = jb.inference.SVI(AutoNormal, optax.adamw, learning_rate=0.03)
    """

    guide: Callable[..., Any] = eqx.field(static=True)
    optimizer: Any = eqx.field(static=True)
    learning_rate: Float[Array, ""]
    num_steps: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)
    num_samples: int = eqx.field(static=True)
    _gives_evidence: ClassVar[bool] = False
    merges_rows: ClassVar[bool] = False  # a minibatch would seldom meet the one entry that stands for most rows

    def __init__(
        self,
        guide: Callable[..., Any] = autoguide.AutoMultivariateNormal,
        optimizer: Callable[..., optax.GradientTransformation] | optax.GradientTransformation = optax.adam,
        *,
        learning_rate: ArrayLike = 0.05,
        num_steps: int | None = None,
        batch_size: int = 64,
        num_samples: int = 4096,
    ) -> None:
        kind = _class_of(guide)
        if not isinstance(kind, type) or not issubclass(kind, autoguide.AutoGuide):
            raise TypeError(f"guide must be a class from numpyro.infer.autoguide, such as AutoNormal, not {guide!r}.")
        if issubclass(kind, _UNSUITED):
            raise ValueError(f"{kind.__name__} gives no density to draw from; use AutoNormal, or the Laplace engine.")
        if not callable(optimizer) and not isinstance(optimizer, optax.GradientTransformation):
            raise TypeError(f"optimizer must be from optax, such as optax.adam, not {optimizer!r}.")
        self.guide, self.optimizer = guide, optimizer
        self.learning_rate = real_array("learning_rate", learning_rate, (0,), "one number")
        require("learning_rate", self.learning_rate, lambda v: v > 0, "positive")
        if num_steps is None:
            num_steps = 200 if issubclass(kind, _GAUSSIAN) else 2000
        self.num_steps = whole_number("num_steps", num_steps, 2, 2**24)
        self.batch_size = whole_number("batch_size", batch_size, high=2**20)
        self.num_samples = whole_number("num_samples", num_samples, _DRAWS_CHECKED, 2**20)

    @property
    def is_gaussian(self) -> bool:
        return issubclass(_class_of(self.guide), (*_GAUSSIAN, autoguide.AutoLowRankMultivariateNormal))

    def numbers_held(self, size: int) -> int:
        return (size + 4) * self.num_samples + 2 * size**2

    def _rotates(self, size: int) -> bool:
        """Only a full-rank guide may be rotated: any other would stop being the family that was asked for."""
        return _class_of(self.guide) is autoguide.AutoMultivariateNormal and 16 * size <= self.num_samples

    def _frame(self, points: Array) -> tuple[Array, Array]:
        centre, scale, root = Spread.of(points)
        return centre, root if self._rotates(len(centre)) else jnp.diag(scale)

    def first_clouds(self, density: Density, key: PRNGKeyArray) -> Cloud:
        params = _Guide(self.guide, density.size).initial
        clouds = prior_draws(density, key, self.num_samples, (params, False))
        centre, root = jax.vmap(self._frame)(clouds.points)
        return clouds._replace(tuning=Fit(centre, root, *clouds.tuning))

    def outline(self, cloud: Cloud, density: Density) -> Outline:
        """Between fits the weights narrow the posterior, so the draws' own spread would seem a poor fit."""
        chosen = cloud.points[:, resample(jax.random.key(0), cloud.log_weights)]
        centre, _, root = Spread.of(chosen)
        if self._rotates(len(centre)):  # the ridge of one pass hides the narrow directions of collinear latents
            root = times(root, Spread.of(solve_triangular(root, chosen - centre[:, None], lower=True)).root)
        return super().outline(cloud, density)._replace(root=root)

    def is_stale(self, cloud: Cloud, num_rows: Array, num_new: Array) -> Array:
        return needs_new_draws(cloud, num_rows, num_new)

    def _optimise(self, guide: "_Guide", fit: Fit, target: Target, key: PRNGKeyArray) -> Any:
        """The guide's parameters, averaged over the second half of the steps."""
        made = self.optimizer(self.learning_rate) if callable(self.optimizer) else self.optimizer
        optimizer, log_joint = optax.with_extra_args_support(made), _estimator(target, fit.centre, self.batch_size)

        def step(index: Array, state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
            params, memory, mean = state
            draw_key, rows_key = jax.random.split(jax.random.fold_in(key, index))

            def loss(params: Any) -> Array:
                return guide.loss(draw_key, params, lambda u: log_joint(rows_key, fit.centre + times(fit.root, u)))

            value, gradient = jax.value_and_grad(loss)(params)
            gradient = _tamed(gradient, 30 * len(fit.centre) ** 0.5)
            change, memory = optimizer.update(gradient, memory, params, value=value, grad=gradient, value_fn=loss)
            params = jax.tree.map(lambda old, new: old + (1 - index / self.num_steps) * new, params, change)
            share = 1 / jnp.maximum(index + 1 - self.num_steps // 2, 1)
            return params, memory, jax.tree.map(lambda old, new: old + share * (new - old), mean, params)

        return lax.fori_loop(0, self.num_steps, step, (fit.params, optimizer.init(fit.params), fit.params))[2]

    def renew(self, cloud: Cloud, target: Target, num_rows: Array, key: PRNGKeyArray) -> Cloud:
        guide = _Guide(self.guide, len(cloud.points))

        def run(state: tuple[Array, Array, Fit]) -> tuple[Array, Array, Fit]:
            count, _, fit = state
            fit_key, draw_key = jax.random.split(portable_key(jax.random.fold_in(key, count)))
            params = self._optimise(guide, fit, target, fit_key)
            standard = guide.draws(draw_key, params, self.num_samples)
            points = fit.centre[:, None] + times(fit.root, standard)
            drifted = (jnp.abs(standard.mean(1)).max() > 2) | (jnp.abs(jnp.log(standard.std(1))).max() > 0.7)
            kept, moved = (fit.centre, fit.root, params), (*self._frame(points), guide.initial)
            centre, root, params = either(drifted, moved, kept)
            settled = _is_stationary(target, fit, standard) & (jnp.abs(standard.mean(1)).max() < 4)
            if self._rotates(len(points)):  # that check cannot see correlations, which a far move leaves unlearnt
                settled &= ~drifted
            return count + 1, points, Fit(centre, root, params, ~settled)

        # A guide that has just failed to settle would cost every pass again, at every refresh.
        passes = jnp.where(cloud.tuning.stuck & (target.evidence.num_new == 1), 2, _MAX_PASSES)
        first = jnp.int32(0), cloud.points, cloud.tuning._replace(stuck=jnp.bool_(True))
        _, points, fit = lax.while_loop(lambda s: (s[0] < passes) & s[2].stuck, run, first)
        log_weights = jnp.full_like(cloud.log_weights, jnp.where(jnp.isfinite(points).all(), 0, jnp.nan))
        return Cloud(points, log_weights, fit, cloud.evidence)

    def troubles(self, cloud: Cloud) -> dict[str, Array]:
        return {"not_converged": cloud.tuning.stuck, "low_ess": effective_size(cloud.log_weights) < 100}


def _tamed(gradient: Any, limit: float) -> Any:
    """Finite, and no longer than the limit. One huge early gradient would stall Adam for thousands of steps."""
    gradient = jax.tree.map(lambda part: jnp.clip(jnp.nan_to_num(part), -1e15, 1e15), gradient)
    length = jnp.sqrt(sum(jnp.square(part).sum() for part in jax.tree.leaves(gradient)))
    return jax.tree.map(lambda part: part * limit / jnp.maximum(length, limit), gradient)


def _class_of(guide: Any) -> Any:
    return guide.func if isinstance(guide, functools.partial) else guide


class _Guide:
    """An autoguide over one real vector, starting as near to a standard normal as its class allows."""

    def __init__(self, make: Callable[..., Any], size: int) -> None:
        def model(log_joint: Callable[[Array], Array] = jnp.sum) -> None:
            numpyro.factor(
                "joint", log_joint(numpyro.sample("u", dist.ImproperUniform(dist.constraints.real_vector, (), (size,))))
            )

        start = {"init_loc_fn": numpyro.infer.init_to_value(values={"u": jnp.zeros(size)}), "init_scale": 1.0}
        accepted = inspect.signature(make).parameters
        self.model, self.guide = model, make(model, **{name: start[name] for name in start if name in accepted})
        self.elbo = numpyro.infer.Trace_ELBO(_DRAWS_A_STEP)
        with own_handlers():
            svi = numpyro.infer.SVI(model, self.guide, numpyro.optim.SGD(1.0), self.elbo)
            initial = svi.optim.get_params(svi.init(jax.random.key(0)).optim_state)
        self.initial, self.constrain = jax.tree.map(lambda part: jnp.asarray(part, float), initial), svi.constrain_fn

    def loss(self, key: PRNGKeyArray, params: Any, log_joint: Callable[[Array], Array]) -> Array:
        """Minus the evidence lower bound."""
        params = self.constrain(params)

        def one_draw(key: PRNGKeyArray) -> Array:
            # Leaving out the score term removes the noise as the guide nears the posterior (Roeder, Wu and
            # Duvenaud 2017). It needs the guide's density at a given point, which a flow may not have.
            sites = handlers.trace(handlers.seed(handlers.substitute(self.guide, params), key)).get_trace()
            log_guide, _ = log_density(handlers.replay(self.guide, sites), (), {}, lax.stop_gradient(params))
            return log_guide - log_joint(sites["u"]["value"])

        with own_handlers():
            if isinstance(self.guide, _GAUSSIAN):
                return jax.vmap(one_draw)(jax.random.split(key, _DRAWS_A_STEP)).mean()
            return self.elbo.loss(key, params, self.model, self.guide, log_joint)

    def draws(self, key: PRNGKeyArray, params: Any, count: int) -> Float[Array, "p N"]:
        fitted = handlers.substitute(self.guide, self.constrain(params))
        with own_handlers():
            return jax.vmap(lambda key: handlers.seed(fitted, key)()["u"], out_axes=-1)(jax.random.split(key, count))


def _estimator(target: Target, anchor: Array, batch_size: int) -> Callable[[PRNGKeyArray, Array], Array]:
    """An unbiased minibatch estimate of the log density, up to a constant.

    The rows' gradient at the anchor is summed once, exactly, and a minibatch estimates only the rest (Johnson
    and Zhang 2013). Otherwise the noise, in posterior sds, would grow with the root of the number of rows.
    """
    slope = target.at(anchor[:, None], anchor).gradient[:, 0]
    slope -= jax.grad(target.density.log_prior)(anchor, target.block)

    def log_joint(key: PRNGKeyArray, point: Array) -> Array:
        rows, weights = target.evidence.minibatch(key, batch_size)
        base, linear = jax.jvp(lambda at: target.row_terms(at[:, None], rows), (anchor,), (point - anchor,))
        rest = jnp.where(weights > 0, weights * (target.row_terms(point[:, None], rows) - base - linear)[:, 0], 0)
        return target.density.log_prior(point, target.block) + (slope * (point - anchor)).sum() + rest.sum()

    return log_joint


def _is_stationary(target: Target, fit: Fit, standard: Array) -> Array:
    """Whether neither shifting nor stretching the draws along any axis would raise the bound, on all the rows."""
    centre, scale = standard.mean(1, keepdims=True), standard.std(1, keepdims=True)
    some = standard[:, :_DRAWS_CHECKED]
    here = target.at(fit.centre[:, None] + times(fit.root, some), fit.centre)
    pull, offset = times(fit.root.T, here.gradient) * scale, (some - centre) / scale
    # Both have mean zero at the optimum, and are zero at every draw where the guide is the posterior itself.
    shift, stretch = pull + offset, (pull + offset) * offset

    def is_small(terms: Array, tolerance: float) -> Array:
        noise = jnp.minimum(4 * terms.std(1) / _DRAWS_CHECKED**0.5, 2)
        return (jnp.abs(terms.mean(1)) < tolerance + noise).all()

    return is_small(shift, 0.08) & is_small(stretch, 0.15) & jnp.isfinite(here.log_density).all()
