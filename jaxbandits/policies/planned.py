"""Policies that look up what `jb.planning` has worked out on the host."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, PRNGKeyArray

from .. import models
from .._core.checks import discount_factor, is_traced, non_negative, whole_number
from .._core.round import Round
from .._core.task import Task
from ..inference.belief import Belief, forgets, starting_posterior
from ..inference.conjugate_arms import BetaArms, NormalArms
from ..inference.posterior import Posterior
from ..planning import bayes_optimal, lattice, tables
from ..planning.gittins import gittins_discount
from .bayesian import BayesianPolicy


class _Planned(BayesianPolicy):
    _tables: Any = eqx.field(repr=False, kw_only=True, default=None)
    _reads_history = True

    def _prior(self, task: Task, kinds: tuple[type, ...], wanted: str) -> Any:
        """The arms' prior, in float64."""
        name = type(self).__name__
        if forgets(self.model):
            raise ValueError(
                f"{name} plans for arms that never change; give it a plain model, or use ThompsonSampling."
            )
        if is_traced(self.model):
            raise ValueError(f"{name} plans on the host, so its prior cannot be traced; loop over priors in Python.")
        with jax.core.eval_context():
            self.check(task, None)
            arms = starting_posterior(self.model, self.inference, task, jax.random.key(0)).conjugate_arms()
        if not isinstance(arms, kinds):
            raise ValueError(f"{name} needs independent {wanted}; use such a model, or ThompsonSampling.")
        return jax.tree.map(lambda part: np.asarray(part, float), arms)

    def _with(self, *arrays: Any) -> Self:
        with jax.core.eval_context():  # put on the device once, not for each block of rounds
            return eqx.tree_at(lambda p: p._tables, self, tuple(map(jnp.asarray, arrays)), is_leaf=lambda x: x is None)

    def _read(self) -> tuple[Array, ...]:
        if self._tables is None:
            raise ValueError(f"This {type(self).__name__} has no plan; a policy that wraps it must call its prepare.")
        return self._tables


class BayesOptimal(_Planned):
    """The exact Bayes-optimal policy for Bernoulli arms, from `jb.planning.bayes_optimal`. Ties are split evenly.

    The plan comes from backward induction over the counts, as in Bellman (1956).

    Args:
        horizon: The rounds to plan for. By default it is the study's horizon, which may not be longer.
        model: Independent Bernoulli arms with Beta priors, or such a posterior.
        discount: The reward of round t counts discount**(t - 1).
        max_gib: A plan that would need more memory than this is refused.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.BayesOptimal(horizon=60)
    """

    horizon: int | None = eqx.field(static=True, kw_only=True)
    discount: float = eqx.field(static=True, kw_only=True)
    max_gib: float = eqx.field(static=True, kw_only=True, repr=False)

    def __init__(
        self,
        horizon: int | None = None,
        model: Belief | Callable[..., Any] = models.beta_bernoulli,
        discount: float = 1.0,
        *,
        max_gib: float = 4.0,
    ) -> None:
        self.model, self.inference, self._tables = model, None, None
        self.horizon = None if horizon is None else whole_number("horizon", horizon)
        self.discount, self.max_gib = float(discount_factor(discount)), float(non_negative("max_gib", max_gib))

    def prepare(self, task: Task, horizon: int) -> Self:
        rounds = self.horizon or horizon
        if rounds < horizon:
            raise ValueError(f"BayesOptimal plans for {rounds:,} rounds, and the run has {horizon:,}; make them agree.")
        alpha, beta = self._prior(task, (BetaArms,), "Bernoulli arms with Beta priors")
        plan = bayes_optimal(rounds, None, alpha, beta, self.discount, max_gib=self.max_gib)
        # As bytes, since JAX may have no 64-bit words.
        choices = plan._choices.astype(plan._choices.dtype.newbyteorder("<"), copy=False)[:, None].view(np.uint8)
        return self._with(choices, lattice.terms(rounds, 2 * task.num_arms).astype(np.int32))

    def scores(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        (choices, terms), wins, arms = self._read(), round.tally.sums.astype(jnp.int32), np.arange(round.num_arms)
        totals = jnp.stack([wins, round.tally.observed - wins], 1).ravel().cumsum()
        number = terms[np.arange(len(totals)), totals].sum()
        best = choices[number, arms // 8] >> (arms % 8).astype(np.uint8) & 1
        return jnp.where(best, 2, state.expected(None))  # the means count only if no best arm is available


class _Indexed(_Planned):
    def _prepare(self, task: Task, horizon: int, discount: float | None) -> Self:
        wanted = "Bernoulli arms with Beta priors, or Gaussian arms with known noise and normal priors"
        prior = self._prior(task, (BetaArms, NormalArms), wanted)
        beta = isinstance(prior, BetaArms)
        each = np.stack(prior if beta else [prior.noise_variance / prior.variance], 1)
        distinct, kind = np.unique(each, axis=0, return_inverse=True)
        tables.check_size(len(distinct), horizon, discount)
        make: Any = tables.bernoulli_table if beta else tables.gaussian_table
        bonuses = np.stack([make(*row, horizon, discount) for row in distinct.tolist()], 1)
        return self._with(bonuses, kind.ravel(), np.log(tables.round_nodes(horizon, discount)))

    def scores(self, state: Posterior, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        (bonuses, kind, log_rounds), arms, tally = self._read(), state.conjugate_arms(), round.tally
        assert arms is not None
        shares = jax.vmap(jnp.interp, (None, None, 0))(
            jnp.log(round.horizon - round.t + 1), log_rounds, jnp.eye(len(log_rounds))
        )
        now = (jnp.expand_dims(shares, range(1, bonuses.ndim)) * bonuses).sum(0)
        counts = (tally.sums, tally.observed - tally.sums) if isinstance(arms, BetaArms) else (tally.observed,)
        bonus = jax.vmap(lambda row, *place: map_coordinates(now[row], place, 1, "nearest"))(
            kind, *map(tables.place_of, counts)
        )
        return arms.mean + jnp.sqrt(arms.variance) * bonus


class Gittins(_Indexed):
    """Play the highest Gittins index, which minimises the discounted Bayes risk over an unending run (Gittins 1979).

    Indices are interpolated from a table, to within 0.01 posterior sd unless a Beta shape is under 0.1.

    Args:
        model: Independent Bernoulli arms with Beta priors, or Gaussian arms with known noise; or such a posterior.
        discount: The reward of round t counts discount**(t - 1). It is at most 0.999. Give `simulate` the same
            discount, to see the regret that the policy minimises.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.Gittins(jb.models.beta_bernoulli, discount=0.99)
    """

    discount: float = eqx.field(static=True, kw_only=True)

    def __init__(self, model: Belief | Callable[..., Any], discount: float = 0.9) -> None:
        self.model, self.inference, self._tables = model, None, None
        self.discount = gittins_discount(discount)

    def prepare(self, task: Task, horizon: int) -> Self:
        return self._prepare(task, horizon, self.discount)


class FiniteHorizonGittins(_Indexed):
    """Play the highest Gittins index for the rounds that are left, of at most 5,000. It is not Bayes-optimal.

    The index is the least sure reward for which it is optimal to leave the arm at once, for all remaining rounds
    (Kaufmann, Cappé and Garivier 2012; Lattimore 2016). It is interpolated from a table, as accurately as in `Gittins`.

    Args:
        model: Independent Bernoulli arms with Beta priors, or Gaussian arms with known noise; or such a posterior.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.FiniteHorizonGittins(jb.models.beta_bernoulli)
    """

    def __init__(self, model: Belief | Callable[..., Any]) -> None:
        self.model, self.inference, self._tables = model, None, None

    def prepare(self, task: Task, horizon: int) -> Self:
        return self._prepare(task, horizon, None)
