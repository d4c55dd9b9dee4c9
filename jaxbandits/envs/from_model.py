"""Problems drawn from a model's prior, on which mean regret is the Bayes risk."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray

from .. import families
from .._core.checks import is_traced, real_array, whole_number
from .._core.columns import names_of
from .._core.task import Support
from .._numerics.batching import materialise
from .._programs.drawing import draw_row
from .._programs.execute import Latents, Site, blank, drawn_with
from .._programs.laws import BINOMIALS
from .._programs.model import Model, ModelError, as_model
from .._programs.outcomes import reward_of
from .._programs.pinning import HoldsModel
from .._programs.program import MAX_ARMS, Program, read_program
from .._programs.validate import check_latents, validate
from .arms import gaussian_family
from .base import Env, Offer
from .features import FeatureSource, as_features, draw_features

MAX_BINOMIAL_TRIALS = 100_000
_FAMILIES = {
    dist.BernoulliProbs: families.Bernoulli(),
    dist.BernoulliLogits: families.Bernoulli(),
    dist.Poisson: families.Poisson(),
    dist.Exponential: families.Exponential(),
}


class Problem(NamedTuple):
    latents: Latents
    means: Array | None  # where the features never change


class FromModel(Env, HoldsModel):
    """Each run draws its latents from the model's prior, and its rewards from the model's likelihood.

    Args:
        model: Any NumPyro function that follows the convention; it need not be conjugate.
        num_arms: K. By default it is the number of rows of `features`, or else 10.
        features: For a model that takes `x`: `[K, d]`, one context `[d]`, or a function of a key that gives
            either afresh each round.
        latents: Values at which to fix some latents, by name, for frequentist regret or identification at a chosen
            truth. The others are drawn in each run from their priors, which may use the fixed values; those above a
            fixed latent are not conditioned on it.

    Examples:
        >>> import jaxbandits as jb
        >>> env = jb.envs.FromModel(jb.models.beta_bernoulli, num_arms=3, latents={"p": [0.1, 0.12, 0.2]})
    """

    model: Model
    features: Any
    num_arms: int = eqx.field(static=True)
    num_features: int | None = eqx.field(static=True)
    _feature_names: tuple[Any, ...] | None = eqx.field(static=True, repr=False, default=None, kw_only=True)
    latents: dict[str, Any] | None = eqx.field(default=None, kw_only=True)

    def __init__(
        self,
        model: Model | Callable[..., Any],
        num_arms: int | None = None,
        features: FeatureSource | None = None,
        *,
        latents: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.features, self._feature_names = as_model(model), None, names_of(features)
        shape: tuple[int, ...] = ()
        if features is not None:
            self.features, shape = as_features("features", features, (1, 2), "[K, d], or one context [d]")
        elif self.model.takes("x"):
            raise ValueError(f"The model {self.model.name} takes `x`; pass features, as [K, d] or a function of a key.")
        default = shape[0] if len(shape) == 2 else 10
        self.num_arms = whole_number("num_arms", default if num_arms is None else num_arms, high=MAX_ARMS)
        self.num_features = shape[-1] if shape else None
        if len(shape) == 2 and shape[0] != self.num_arms:
            raise ValueError(f"features has {shape[0]} rows and num_arms is {self.num_arms}; give a row an arm.")
        self.latents = None if latents is None else self._checked_latents(latents)

    def _checked_latents(self, latents: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(latents, Mapping):
            raise TypeError(f'latents must be a dict of values by name, such as {{"p": [0.1, 0.2]}}, not {latents!r}.')
        sites, found = (program := self._program()).structure.latents, {}
        for name, value in latents.items():
            if name not in sites:
                raise ValueError(f"The model {self.model.name} has no latent `{name}`; it has {', '.join(sites)}.")
            array, shape = real_array(name, value), sites[name].shape
            if array.shape not in (shape, ()):
                raise ValueError(
                    f"`{name}` is given in the shape {list(array.shape)}, but with num_arms={self.num_arms} the model "
                    f"has {list(shape)}; give that shape, or one number for all."
                )
            found[name] = (jnp if is_traced(array) else np).broadcast_to(array, shape)
        check_latents(program, found)
        return found

    def __check_init__(self) -> None:
        program = self._program()
        rewards, structure = validate(program), program.structure
        drawn = {name: site for name, site in structure.latents.items() if name not in (self.latents or ())}
        improper = [name for name, site in drawn.items() if site.family is dist.ImproperUniform]
        if obstacle := structure.oddity or (improper and f"the prior of `{improper[0]}` is improper"):
            raise ModelError(
                f"Problems cannot be drawn from the model {self.model.name}, because {obstacle}; "
                "use only proper priors and a likelihood."
            )
        trials = np.max(rewards.high) if structure.reward.family in BINOMIALS else 0
        if MAX_BINOMIAL_TRIALS < trials < np.inf and jnp.result_type(float) == jnp.float32:
            raise ValueError(
                f"Binomial draws of {trials:,.0f} trials are inaccurate in float32, past the limit of "
                f"{MAX_BINOMIAL_TRIALS:,}; turn on JAX's 64-bit mode."
            )
        if not structure.uses_arm and self.features is not None:
            _, shape = as_features("features", self.features, (1, 2), "")
            if len(shape) == 1:
                raise ValueError(
                    f"The model {self.model.name} ignores `arm`, so one context would make all arms tie; "
                    "give features of shape [K, d]."
                )

    def _program(self) -> Program:
        return read_program(self.model, self.num_arms, self.num_features)

    def _pinned(self) -> Self:
        return eqx.tree_at(lambda env: env.model, self, self._program().model)

    def _rows(self, x: Array | None) -> Array | None:
        return None if x is None else jnp.broadcast_to(x, (self.num_arms, x.shape[-1]))

    def _means(self, latents: Latents, x: Array | None) -> Array:
        program = self._program()
        return program.over_actions(lambda arm, row: program.run(latents, arm, row).value()[0], self._rows(x))

    def init(self, key: PRNGKeyArray) -> Problem:
        draw, fixed = drawn_with(key), self.latents or {}

        def choose(site: Site) -> Array:
            return fixed[site["name"]] if site["name"] in fixed else draw(site)

        sites = self._program().run_without_data(choose).latents
        latents = {name: site["value"] for name, site in sites.items()}
        return Problem(latents, None if callable(self.features) else self._means(latents, self.features))

    def offer(self, problem: Problem, key: PRNGKeyArray, t: Array) -> Offer:
        x = None if self.features is None else materialise(draw_features(self.features, key))
        return Offer(self._means(problem.latents, x) if problem.means is None else problem.means, x)

    def reward(self, problem: Problem, key: PRNGKeyArray, offer: Offer, arm: Array) -> Any:
        program, rows = self._program(), self._rows(offer.x)
        drawn = draw_row(program, problem.latents, key, arm, x := None if rows is None else rows[arm])
        if program.layout and program.structure.has_reward:
            return drawn | {"reward": reward_of(program, arm, x, drawn)}
        return drawn

    def support(self) -> Support | None:
        rewards = validate(program := self._program())
        return None if program.layout else rewards

    def family(self) -> families.Family | None:
        program = self._program()
        reward = program.structure.reward
        if program.structure.declares_value or callable(self.features):  # arms may not be ranked by their means
            return None
        if reward.family is not dist.Normal or reward.parameters["scale"].latents:
            return _FAMILIES.get(reward.family)
        rows = self._rows(self.features)
        return gaussian_family(
            program.over_actions(lambda arm, row: program.run(blank, arm, row).reward_parameter("scale")[0], rows)
        )
