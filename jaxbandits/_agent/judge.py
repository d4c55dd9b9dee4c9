"""An agent's verdict: the stopping rule's opinion, on the rewards that are fair to it, with what can be promised."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.mistakes import is_ours
from .._core.round import Tally
from .._evidence.agreement import collinearity
from .._loop.bind import Bound
from .._loop.events import num_rewards
from .._loop.outcomes import flattened
from .._loop.round import consult, recommend, round_after
from .._loop.state import State
from .._numerics.batching import full_precision
from .._numerics.compiled import Compiled
from .._numerics.sums import Sum
from .._programs.pinning import programs_in
from .._programs.symmetry import treats_arms_alike
from ..families import Bernoulli, Gaussian, Poisson
from ..inference.belief import forgets
from ..policies.base import Policy
from ..stopping import DifferenceOfMeans, LikelihoodRatio, SeparatedIntervals
from ..stopping.base import StoppingRule, guarantee_of
from . import arrival
from .active_rows import ActiveRows
from .follower import Follower
from .ledger import Ledger, Source
from .notices import Notices, named, warn
from .roster import Roster

_NEGLIGIBLE = 0.05  # standard errors
_ROUNDED = (
    "The rewards are so large beside their standard errors that rounding could change the answer, so nothing is "
    "promised; use smaller numbers, or call jax.config.update('jax_enable_x64', True) before opening the agent."
)
CHANGED = (
    "Arms were added or retired along the way, and every guarantee is for a fixed set; jb.analyze allows for that."
)
_WITH_RETIRED = " The retired arms are judged too, since the model, the rule or the question needs all of its arms."
_LATE = (
    "Rewards seem to be reported sooner or later according to their values, so the verdict uses only the decisions "
    "before the first that has no reward; report the zeros too, or call expire, and see its guarantee_note."
)


@Compiled
@full_precision
def _verdict(bound: Bound, state: State, x: Any) -> tuple[Any, Any]:
    """Whether the stopping rule would stop now, and its score for each arm."""
    round = round_after(bound, state, count := num_rewards(state), x)
    state, verdict = consult(bound, state, round, jnp.ones(1, bool))
    return verdict[0] & (count > 0), recommend(bound, state, round)


def can_renumber(policy: Policy, stop: Any, num_arms: int, num_active: int) -> bool:
    """Whether the rule asks the same of any arms, whatever their places. A user's own class may not."""
    question, parts = stop._question, (policy, stop)
    return (
        num_active > (question._size if stop._asks_best else 1)
        and all(is_ours(type(own)) for own in (stop, question))
        and not any(num_arms in np.shape(leaf) for leaf in jax.tree.leaves(parts))
        and all(map(treats_arms_alike, programs_in(parts)))
    )


class _Opinion(NamedTuple):
    stopped: bool
    answer: list[int]
    rounded: bool
    follower: Follower


class Judge:
    """It reads the agent's own `Follower` where it can, and otherwise keeps one of its own."""

    def __init__(self, bound: Bound, key: Any, places: Roster) -> None:
        assert bound.stop is not None
        self._bound, self._key, self._stop, self._roster = bound, key, bound.stop, places
        self._active = None if bound.task.num_arms == len(places) else ActiveRows(places)
        self._places = places if self._active is None else Roster(places.active)
        self._family: Any = bound.stop._assumed_family
        self._ledger = Ledger(self._places, bound.task)
        self._followers: dict[type, Follower] = {}
        self._notices = {stopped: Notices() for stopped in (False, True)}  # a stop is told everything again
        self._told_of_order, self.needs_actions = False, bound.stop._needs_actions

    def verdict(self, store: Source, follower: Follower, x: Any, expiring: bool) -> tuple[bool, list[Any], str, str]:
        """`expiring` says whether any reward has come by default, and so later than the others."""
        if self._active is not None:
            store, x = self._active.read(store), None if x is None else x[[self._roster[name] for name in self._places]]
        self._ledger.read(store)
        if follower.too_hard_for_rule or self._active is not None:
            follower = self._following(store)
        opinion, order_note = self._fair(self._opinion(follower, slice(None), x), x, expiring)
        # With features, an arm's rewards are not known to follow one member of the family. And whatever the policy,
        # a warm start or the available arms may have followed the rewards.
        kind, note = guarantee_of(self._stop, self._family if self._bound.task.num_features is None else None, True)
        if kind == "proven" and (tying := self._stop._tying_likelihood) and (cause := collinearity(tying, x)):
            kind, note = "heuristic", cause
        if left_out := opinion.follower.left_out:
            kind, note = "heuristic", f"Nothing is promised, since it leaves out {named(left_out)}, as impossible."
        if self._roster.changed:
            kind, note = "heuristic", CHANGED
        if self._bound.policy._forgets or forgets(self._stop):
            kind, note = (
                "heuristic",
                "The agent expects its arms to change, and every guarantee is for arms that do not.",
            )
        if self._bound.doubt is not None:
            kind, note = self._bound.doubt
            warn(note)
        if opinion.rounded:
            kind, note = "heuristic", _ROUNDED
            warn(_ROUNDED)
        note += _WITH_RETIRED * (self._places.active != self._places.names)
        self._notices[opinion.stopped].tell(opinion.follower)
        return opinion.stopped, [self._places.names[arm] for arm in opinion.answer], kind, note + order_note

    def _following(self, source: Source) -> Follower:
        if (follower := self._followers.get(type(source))) is None:
            follower = Follower(self._bound, self._key, self._places, source.counts()[0], keep_rule=True)
            self._followers[type(source)] = follower
        follower.catch_up(source)
        return follower

    def _fair(self, whole: _Opinion, x: Any, expiring: bool) -> tuple[_Opinion, str]:
        """The opinion on all rewards, unless those that have come are a biased sample; and a sentence if they are."""
        ledger = self._ledger
        if (count := arrival.num_in_order(ledger)) == ledger.counts[1]:
            return whole, ""
        (arm, _, reward), wait = ledger.rows(), arrival.waits(ledger)
        if not (task := self._bound.task).has_reward:  # any number that follows the outcomes will do
            reward = np.nansum(flattened(task, ledger.outcomes(range(len(arm)))), 1)
        evidence = np.inf if expiring else arrival.lateness_evidence(arm, reward, wait)
        if evidence < (arrival.ENOUGH_TO_HOLD_A_STOP if whole.stopped else arrival.CLEAR) and not (
            arrival.zeros_are_awaited(arm, reward, wait, isinstance(self._family, Poisson), whole.stopped)
        ):
            return whole, ""
        early = arrival.InOrder(ledger, count)
        opinion, unused = self._opinion(self._following(early), early.numbers, x), ledger.counts[1] - count
        overruled = whole.stopped and not (opinion.stopped and set(opinion.answer) == set(whole.answer))
        if not expiring and (overruled or (evidence >= arrival.CLEAR and unused > count and not self._told_of_order)):
            self._told_of_order = True
            warn(_LATE)
        return opinion, (
            f" Rewards seem to be reported sooner or later according to their values, so it uses the first {count} "
            f"decisions, up to the first that is unanswered, and has left out {unused} rewards, of the "
            f"{ledger.counts[0] - count} decisions from that one on."
        )

    def _opinion(self, follower: Follower, numbers: Any, x: Any) -> _Opinion:
        state, rounded = follower.tracker.state, False
        if not isinstance(self._family, Bernoulli):
            arm, _, reward = self._ledger.rows(numbers)
            if follower.left_out:
                learnt = ~np.isin(self._ledger.ids[numbers], list(follower.left_out))
                arm, reward = arm[learnt], reward[learnt]
            if len(arm):
                tally, rounded = self._precise(state.tally, arm, reward)
                state = state._replace(tally=tally)
        stopped, scores = jax.device_get(_verdict(follower.tracker.bound, state, x))
        return _Opinion(bool(stopped), self._answer(scores), rounded, follower)

    def _answer(self, scores: np.ndarray) -> list[int]:
        if self._stop._asks_best:
            return np.argsort(-scores, kind="stable")[: self._stop._question._size].tolist()
        return np.flatnonzero(self._stop._question.answer(jnp.asarray(scores))).tolist()

    def _precise(self, tally: Tally, arm: np.ndarray, reward: np.ndarray) -> tuple[Tally, bool]:
        """The tally to show the rule, and whether its rounding could matter.

        The library's Gaussian rules read only differences of means. They get sums that are taken in float64, from a
        zero at the last arm of the answer, so that the differences that decide it keep all their digits.
        """
        size, dtype = len(self._places), tally.sums.dtype
        counts, origins = np.bincount(arm, minlength=size), np.zeros(size)
        origins[arm] = reward
        offsets = np.bincount(arm, reward - origins[arm], size) / np.maximum(counts, 1)
        means, seen = origins + offsets, counts > 0
        rounding = jnp.finfo(dtype).eps * np.abs(means)
        if type(self._family) is Gaussian and type(self._stop) in (
            DifferenceOfMeans,
            LikelihoodRatio,
            SeparatedIntervals,
        ):
            zero = np.sort(means[seen])[-min(self._stop.top, seen.sum())]
            sums = (counts * (origins - zero + offsets)).astype(dtype)
            tally = Tally(tally.pulls, tally.observed, Sum(sums, np.zeros_like(sums)))
            rounding = np.finfo(float).eps * np.abs(means)
        if self._family is not None:
            variance = np.asarray(self._family._variance(means), float)
        elif not (variance := np.square(reward - means[arm]).sum() / max(len(arm) - seen.sum(), 1)):
            return tally, False
        errors = np.sqrt(variance / np.maximum(counts, 1))
        return tally, _could_matter(means[seen], errors[seen], rounding[seen], self._stop)


def _could_matter(means: np.ndarray, errors: np.ndarray, rounding: np.ndarray, stop: StoppingRule) -> bool:
    """Whether rounding shows beside a standard error, for a leader and a rival that are not plainly apart."""
    if not stop._asks_best:
        return bool(((errors > 0) & (rounding > _NEGLIGIBLE * errors)).any())
    order = np.argsort(-means)
    leaders, rivals = order[: stop.top, None], order[stop.top :]
    blur = np.maximum(rounding[leaders], rounding[rivals])
    shows = blur > _NEGLIGIBLE * np.hypot(errors[leaders], errors[rivals])
    return bool((shows & (means[leaders] - means[rivals] < 1000 * blur)).any())
