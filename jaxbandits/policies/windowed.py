"""A policy that sees only the latest rewards."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._core.checks import whole_number
from .._core.round import Round, Row, Tally, blank_reward
from .._core.task import Support, Task
from .._numerics.batching import materialise
from .._numerics.choice import either, put_row, take_row
from .._numerics.serving import only_if
from ..inference.drifting.removal import can_remove_rows, magnitudes, without_row
from .base import Estimate, Policy, propensities_of
from .wrapper import PolicyWrapper

MAX_WINDOW = 1_000_000
_MOST_FALL = 1000  # of a sum from its peak, as when an outlier leaves, before the posterior is made again from the ring


class Sight(NamedTuple):
    """What some rewards add up to."""

    tally: Tally
    inner: Any


class Window(NamedTuple):
    now: Sight
    fresh: Sight  # of the rewards since the ring last began. It replaces the other then, so no rounding builds up
    blank: Sight
    ring: Row
    place: Int[Array, ""]  # of the oldest reward, whose arm is -1 while the ring is not full
    peaks: list[Array]  # the largest that the magnitudes of `now` have been


class Windowed(PolicyWrapper):
    """A policy that knows only the last `window` rewards, of all arms together (Garivier and Moulines 2011).

    The policy sees their counts and sums as its tally, and their number as the round t. Around `KLUCB` it is
    sliding-window KL-UCB, and an arm with no reward in the window is played at once.

    Args:
        policy: One that reads only the tally, or a Bayesian one whose model has independent arms and a closed form.
        window: The number of rewards, up to a million. Each run stores that many.

    Examples:
        >>> import jaxbandits as jb
        >>> policy = jb.policies.Windowed(jb.policies.KLUCB(jb.families.Bernoulli()), window=200)
    """

    window: int = eqx.field(static=True)

    def __init__(self, policy: Policy, window: int) -> None:
        self.policy, self.window = policy, whole_number("window", window, high=MAX_WINDOW)

    def check(self, task: Task, rewards: Support | None) -> None:
        super().check(task, rewards)
        policy, state = self.policy, jax.eval_shape(lambda key: self.policy.init(key, task), jax.random.key(0))
        closed = can_remove_rows(state) and policy._only_observes
        if (state is not None and not closed) or policy._reads_history or policy._follows_decisions:
            raise ValueError(
                f"Windowed cannot take old rewards out of this {type(policy).__name__}; give it a policy that reads "
                "only the tally, or whose model has independent arms and a closed form, or use jb.Drifting."
            )

    def init(self, key: PRNGKeyArray, task: Task) -> Window:
        blank = Sight(Tally.empty(task.num_arms), self.policy.init(key, task))
        reward = blank_reward(task, self.window)
        if task.outcomes:
            named = blank.inner is not None and bool(blank.inner._layout)
            reward = (reward.outcomes if named else {}) | ({"reward": reward.number} if task.has_reward else {})
        x = jnp.zeros((self.window, task.num_features)) if task.num_features and blank.inner is not None else None
        ring = Row(jnp.full(self.window, -1, jnp.int32), x, reward)
        return Window(blank, blank, blank, ring, jnp.int32(0), magnitudes(blank.inner))

    def unwrap(self, state: Window) -> Any:
        return state.now.inner

    def rewrap(self, state: Window, inner: Any) -> Window:
        return state._replace(now=state.now._replace(inner=inner))

    def update(self, state: Window, arm: Array, x: Array | None, reward: Any) -> Window:
        kept = state.ring.reward
        if isinstance(kept, dict):
            kept = {name: reward[name] for name in kept} if isinstance(reward, dict) else {"reward": reward}
        row = Row(arm, None if state.ring.x is None else x, kept if isinstance(kept, dict) else reward)
        old, place = materialise(jax.tree.map(lambda ring: take_row(ring, state.place), state.ring)), state.place
        ring = jax.tree.map(lambda ring, new: put_row(ring, place, jnp.asarray(new, ring.dtype)), state.ring, row)
        now, fresh = (self._with(own, row) for own in (state.now, state.fresh))
        peaks = jax.tree.map(jnp.maximum, state.peaks, magnitudes(now.inner))
        now = either(old.arm >= 0, self._without(now, state.blank, old._replace(arm=jnp.maximum(old.arm, 0))), now)
        full = place == self.window - 1
        now, fresh = either(full, fresh, now), either(full, state.blank, fresh)
        if peaks:
            pairs = zip(peaks, magnitudes(now.inner), strict=True)
            kept_digits = full | jnp.stack([(peak <= _MOST_FALL * own).all() for peak, own in pairs]).all()
            now = only_if((old.arm >= 0) & ~kept_digits, _from_ring, now, self, state.blank, ring)
            peaks = either(full | ~kept_digits, magnitudes(now.inner), peaks)
        return Window(now, fresh, state.blank, ring, jnp.where(full, 0, place + 1), peaks)

    def _with(self, sight: Sight, row: Row) -> Sight:
        inner = sight.inner and self.policy.update(sight.inner, row.arm, row.x, _shown(sight.inner, row.reward))
        return Sight(sight.tally.update(row.arm, _number(row.reward)), inner)

    def _without(self, sight: Sight, blank: Sight, row: Row) -> Sight:
        tally, inner = sight.tally.update(row.arm, -_number(row.reward)), sight.inner
        observed = tally.observed - 2 * (jnp.arange(len(tally.pulls)) == row.arm)
        tally = Tally(tally.pulls, observed, jax.tree.map(lambda own: jnp.where(observed > 0, own, 0), tally._sums))
        if inner is not None:
            inner = without_row(inner, blank.inner, row._replace(reward=_shown(inner, row.reward)), observed > 0)
        return Sight(tally, inner)

    def _round(self, state: Window, round: Round) -> Round:
        """Pulls whose rewards are awaited still count as made."""
        own = state.now.tally
        tally = type(round.tally)(own.observed + round.tally.pulls - round.tally.observed, own.observed, own._sums)
        t = jnp.maximum(own.observed.sum(dtype=jnp.int32), 1)
        return round._replace(t=t, horizon=jnp.minimum(round.horizon, self.window), tally=tally)

    def scores(self, state: Window, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return super().scores(state, key, self._round(state, round))

    def indices(self, state: Window, key: PRNGKeyArray, round: Round) -> Float[Array, "K"]:
        return super().indices(state, key, self._round(state, round))

    def probabilities(self, state: Window, round: Round) -> tuple[Float[Array, "K"], bool] | None:
        return super().probabilities(state, self._round(state, round))

    def _propensities(self, state: Window, round: Round, estimate: Estimate) -> tuple[Float[Array, "K"], bool]:
        return propensities_of(self.policy, state.now.inner, self._round(state, round), estimate)

    @property
    def _only_observes(self) -> bool:  # type: ignore[override]
        return False

    @property
    def _forgets(self) -> bool:
        return True

    def _supports(self, state: Window, task: Task) -> list[Support]:
        return self.policy._supports(state.now.inner, task)


def _from_ring(_: Sight, policy: Windowed, blank: Sight, ring: Row) -> Sight:
    return jax.lax.scan(lambda sight, row: (policy._with(sight, row), None), blank, ring)[0]


def _number(reward: Any) -> Array:
    return reward.get("reward", jnp.zeros(())) if isinstance(reward, dict) else reward


def _shown(posterior: Any, reward: Any) -> Any:
    return reward if posterior._layout else _number(reward)
