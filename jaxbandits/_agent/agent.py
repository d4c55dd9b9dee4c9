"""A policy that makes real decisions, and loses none."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._core.checks import ArrayLike, as_key, flag, real_array, whole_number
from .._core.columns import names_of
from .._core.forks import refuse_stranded_jax
from .._core.levels import MAX_PULLS
from .._loop.outcomes import as_records
from .._tables.log import RewardColumns, columns_of, feature_columns
from .._tables.sources import open_table
from ..inference.diagnostics import warn_of_trouble
from ..inference.posterior import Posterior
from ..policies.base import Policy
from ..stopping.base import StoppingRule
from .follower import Unlearnable
from .history import history_frame
from .inputs import arm_names, check_parts, check_size, features_of, offered_arms, seconds_of
from .judge import CHANGED
from .notices import warn_of_gaps
from .replica import Replica
from .store import own_features
from .warm_start import learn_log

if TYPE_CHECKING:
    import pandas as pd

_MAX_AT_ONCE = 1_000_000


class Decision(NamedTuple):
    """One choice.

    Attributes:
        id: What to give `observe`.
        arm: The chosen arm's name.
        probability: The chance with which the policy chose it. It is positive.
        exact: Whether that chance is exact, and not an estimate.
    """

    id: int
    arm: Any
    probability: float
    exact: bool


class Verdict(NamedTuple):
    """The stopping rule's opinion now.

    Attributes:
        stopped: Whether it would stop.
        answer: The names of the arms that it would recommend: best first, or under another question in their order.
        guarantee: The kind of guarantee of that answer, once it has stopped.
        guarantee_note: What that promises, and how many rewards were left out, if any were.
    """

    stopped: bool
    answer: list[Any]
    guarantee: str
    guarantee_note: str


class Agent:
    """Plays any policy on named arms, with rewards that come late and in any order.

    A decision or a reward is on the disk before its call returns, and a call that raises has changed nothing. Threads
    can share an agent, and processes its file. A forked process must not use JAX, and gets a `RuntimeError`.

    Args:
        policy: Any policy.
        arms: Their names, as text or whole numbers. A file opens with its first list of arms, or its present one.
        path: An SQLite file to open or create. With none, the agent lives in memory.
        stop: A stopping rule, for `verdict`.
        seed: An int or a JAX key. By default it is the file's, or else 0.
        num_features: The length of a row of `x`. By default the first `x` sets it.
        horizon: The most decisions that it will make, for a policy that must know.
        rebuild: Whether to accept a file that another policy, model or seed made, and learn afresh from its rows.

    Examples:
        >>> import jaxbandits as jb
        >>> agent = jb.Agent(jb.policies.ThompsonSampling(jb.models.beta_bernoulli), arms=["grid", "list"])
        >>> decision = agent.choose()
        >>> agent.observe(decision.id, reward=1)
        >>> round(decision.probability, 2), agent.history().reward.tolist()
        (0.5, [1.0])
    """

    def __init__(
        self,
        policy: Policy,
        arms: Sequence[str | int],
        path: str | os.PathLike[str] | None = None,
        stop: StoppingRule | None = None,
        seed: int | PRNGKeyArray | None = None,
        *,
        num_features: int | None = None,
        horizon: int = MAX_PULLS,
        rebuild: bool = False,
    ) -> None:
        refuse_stranded_jax()
        check_parts(policy, stop)
        names, self._policy, self._stop = arm_names(arms), policy, stop
        most = whole_number("horizon", horizon, high=MAX_PULLS)
        key = None if seed is None else np.asarray(jax.random.key_data(as_key(seed))).tolist()
        width = None if num_features is None else whole_number("num_features", num_features)
        self._replica = Replica(policy, stop, names, path, key, width, most, flag("rebuild", rebuild))

    @property
    def arms(self) -> tuple[Any, ...]:
        """Every arm, retired or not, in the order of the posterior and of the rows of `x`."""
        return self._replica.roster().names

    @property
    def retired(self) -> tuple[Any, ...]:
        """The arms that it no longer chooses."""
        roster = self._replica.roster()
        return tuple(name for name in roster if name not in roster.active)

    def add_arm(self, name: str | int) -> None:
        """Add an arm at the end of `arms`, or bring a retired one back with its history.

        A new arm starts from the prior; under a hierarchy, that is what the other arms have taught. The next call
        compiles again and learns the history afresh, as on reopening.

        Args:
            name: Text, or a whole number.
        """
        self._replica.transact(self._change_arm, *arm_names([name]), True)

    def retire_arm(self, name: str | int) -> None:
        """Stop choosing an arm. Its history stays, and the rewards of its earlier decisions still count.

        Args:
            name: One of the arms that are not retired yet.
        """
        self._replica.transact(self._change_arm, *arm_names([name]), False)

    def _change_arm(self, name: Any, active: bool) -> None:
        roster = self._replica.places
        if active and (name in roster.active or (name not in roster and str(name) in map(str, roster))):
            raise ValueError(f"The agent has the arm {name!r} already; give the new one another name.")
        if not active and name not in roster.active:
            raise ValueError(
                f"{name!r} is {'retired already' if name in roster else 'no arm'}; name one of {list(roster.active)}."
            )
        if not active and len(roster.active) == 1:
            raise ValueError(f"{name!r} is the last arm that is not retired; add another first.")
        self._replica.change_arm(name, active)

    def choose(self, x: ArrayLike | None = None, available: Sequence[Any] | None = None) -> Decision:
        """Make and record one decision.

        Args:
            x: `[K, d]`, a row of features for each arm, or one context `[d]` for all. Named columns are matched by
                name.
            available: The names of the arms that may be chosen. By default, all.
        """
        return self._replica.transact(self._decide, None, x, available)[0]

    def choose_many(self, n: int, x: ArrayLike | None = None, available: Sequence[Any] | None = None) -> list[Decision]:
        """Make and record several decisions, in one transaction.

        Args:
            n: The number of decisions, up to a million.
            x: `[n, K, d]`, a row of features for each decision and arm, or `[n, d]` for a context each.
            available: The names of the arms that may be chosen, in all these decisions. By default, all.
        """
        return self._replica.transact(self._decide, whole_number("n", n, high=_MAX_AT_ONCE), x, available)

    def _decide(self, count: int | None, given: Any, available: Sequence[Any] | None) -> list[Decision]:
        replica, arms = self._replica, self._replica.arms
        features, (mask, names) = (
            features_of(given, len(arms), count is not None),
            offered_arms(available, replica.places),
        )
        if count is not None and features is not None and len(features) != count:
            raise ValueError(f"x has {len(features)} entries for {count} decisions; give [n, K, d] or [n, d].")
        xs = [features] * (count or 1) if count is None or features is None else list(features)
        xs = replica.by_name(xs, names_of(given))
        width = None if (x := xs[0]) is None else x.shape[-1]
        if not (replica.has_width(width) and replica.shape_known):
            replica.open(width, x is not None and x.ndim == 1)
        follower, store, decisions = replica.caught_up(), replica.store, []
        if width != replica.task.num_features:
            replica.open(width, None)  # which refuses, since another process has fixed the features
        if x is not None and replica.prior is not None:
            if x.ndim == 1 and not replica.prior.uses_arm:
                raise ValueError(
                    "x is one context, but the model ignores `arm`, so all arms would tie; give a row an arm."
                )
            for x in xs if replica.looks_up else ():
                replica.prior._check_features(np.arange(len(arms)), x * np.ones((len(arms), 1)))
        for x in xs:
            if follower.counts[0] >= replica.horizon:
                raise ValueError(f"The agent's horizon is {replica.horizon:,} decisions; reopen it with a longer one.")
            arm, probability, exact, _, *chances = follower.choose(store, x, mask)
            choice = arms[int(arm)], probability, bool(exact)
            id = store.add_decision(*choice, None if x is None else x.tolist(), names, chances or None)
            decisions.append(Decision(id, *choice))
            follower.decided(int(arm), x, mask)
        if follower.careful:
            replica.notices.tell(follower)
        return decisions

    def observe(self, id: int, reward: float | Mapping[str, Any] | ArrayLike) -> None:
        """Record the reward of a decision, once. One that would make a posterior NaN is refused.

        Args:
            id: The `id` of a `Decision` that `choose` or `choose_many` returned.
            reward: A number. For a model with outcomes, a dict of them; one that the model masks may be NaN, or left
                out.
        """
        self._replica.transact(self._record, whole_number("id", id, high=MAX_PULLS), reward)

    def _record(self, id: int, given: Any) -> None:
        replica = self._replica
        if (found := replica.store.decision(id)) is None:
            raise ValueError(f"There is no decision {id}; give the id of one that choose returned.")
        arm, earlier, x = found
        if earlier is not None and replica.store.is_expired(id):
            raise ValueError(f"Decision {id} has expired, and has its default reward; give expire a longer older_than.")
        if earlier is not None:
            shown = earlier if isinstance(earlier, str) else f"{earlier:g}"
            raise ValueError(f"Decision {id} already has the reward {shown}; each takes only one.")
        follower, place = replica.caught_up(), replica.places[arm]
        reward, outcomes = self._checked(place, x and own_features(x, place), given)
        if reward is not None:
            follower.allowed.check(place, reward, "reward")
        replica.store.add_reward(id, reward, outcomes)
        try:
            follower.rewarded(replica.store, place, reward or 0.0, x, outcomes)
        except Unlearnable as error:
            raise ValueError(f"reward is {outcomes or format(reward, 'g')}, {error}.") from None
        if follower.careful:
            replica.notices.tell(follower)

    def expire(self, older_than: timedelta, reward: float | Mapping[str, Any] = 0) -> int:
        """Give a default reward to every old decision that has none, so that visits that never convert count too.

        Those decisions can no longer be observed. Call it often, since the policy is too hopeful until then.

        Args:
            older_than: How long a decision waits for its reward, by this machine's clock.
            reward: What it then gets. For a model with outcomes, a dict of them.

        Returns:
            How many decisions expired.
        """
        return self._replica.transact(self._expire, time.time() - seconds_of(older_than), reward)

    def _expire(self, until: float, given: Any) -> int:
        replica, store = self._replica, self._replica.store
        if not (rows := store.unanswered(until)):
            return 0
        follower, checked = (
            replica.caught_up(),
            functools.cache(lambda place, x: self._checked(place, x and list(x), given)),
        )
        for id, arm, x in rows:
            place = replica.places[arm]
            reward, outcomes = checked(place, tuple(own_features(x, place)) if x and replica.models else None)
            if reward is not None:
                follower.allowed.check(place, reward, "reward")
            store.add_reward(id, reward, outcomes)
        replica.notices.tell_of_expiry(len(rows), follower.tracker.bound.policy)
        store.mark_expired([id for id, _, _ in rows])
        try:
            follower.catch_up(store, refuse=True)
        except Unlearnable as error:
            raise ValueError(f"reward is {given}, {error}.") from None
        if follower.careful:
            replica.notices.tell(follower)
        return len(rows)

    def _checked(self, arm: int, x: Any, given: Any) -> tuple[float | None, dict[str, Any] | None]:
        """One row's reward, if it has one, and its outcomes, if it has those."""
        if isinstance(given, int | float) and not self._replica.models:
            return check_size("reward", float(given)), None
        if not self._replica.models and not isinstance(given, Mapping):
            return check_size("reward", float(real_array("reward", given, (0,), "one number"))), None
        columns, rewards = self._replica.models.checked(arm, x, given, lambda name, row: name)
        for name, column in columns.items():
            check_size(name, max(np.nan_to_num(column).ravel().tolist(), key=abs))
        return None if rewards is None else check_size("reward", float(rewards[0])), as_records(columns)[0]

    def warm_start(
        self,
        table: Any,
        *,
        arm: str = "arm",
        reward: RewardColumns = "reward",
        features: str | Sequence[str] | None = None,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        sheet: str | None = None,
    ) -> None:
        """Learn from a log, before the first decision. Its rows have no propensity.

        Args:
            table: A DataFrame or a file, with a row for each observation.
            arm: The column that names the arms, each of which must be one of the agent's.
            reward: The column of rewards. For a model with outcomes, a list of their columns, or a dict from each
                outcome to its column.
            features: The columns of each row's context. By default there is none.
            encoding: The encoding of a text file. The default is UTF-8, with or without a byte order mark.
            decimal: "." or ",", where a file's numbers could be read two ways.
            sheet: A workbook's sheet, where several have the columns.
        """
        features = feature_columns(features)
        source = open_table(table, [arm, *columns_of(reward), *features], encoding, sheet)
        learn_log(self._replica, source, arm, reward, features, decimal)

    def _posterior(self) -> Posterior:
        tracker = (follower := self._replica.now()).tracker
        if (posterior := tracker.bound.policy.posterior(tracker.state.policy)) is None:
            raise ValueError(f"{type(self._policy).__name__} has no posterior; use jb.fit on the history.")
        warn_of_gaps(follower.left_out)
        blurred = {"rounding": True} if not posterior.num_features and posterior._is_blurred(None) else {}
        warn_of_trouble({"The posterior": posterior.diagnostics() | blurred})
        names = self._replica.store.settings().get("feature_names")
        return posterior._with_feature_names(tuple(names)) if names else posterior

    @property
    def posterior(self) -> Posterior:
        """The policy's posterior, after every reward so far, with the arms in the order of `arms`."""
        return self._replica.transact(self._posterior)

    def verdict(self, x: ArrayLike | None = None) -> Verdict:
        """Ask the stopping rule whether to stop, and what its answer is.

        If rewards are seen to arrive sooner or later according to their values, it uses only the decisions before the
        first that is unanswered. It always does so once any has expired. Retired arms are left out, unless the model,
        the rule or the question tells arms apart by their places, as a table of prices does; the note then says so.

        Args:
            x: The actions' features, as for `choose`. A rule on a model with features needs them.
        """
        if self._stop is None:
            raise ValueError("The agent has no stopping rule; give it stop=, or use jb.analyze on its history.")
        return self._replica.transact(self._verdict, x)

    def _verdict(self, given: Any) -> Verdict:
        replica = self._replica
        x = replica.by_name(features_of(given, len(replica.arms), 0), names_of(given))
        follower, width = replica.now(), None if x is None else x.shape[-1]
        active, stop = replica.places.active, cast(StoppingRule, self._stop)
        if stop._asks_best and len(active) <= (stop._question._size or 1) < len(replica.arms):
            return Verdict(True, list(active), "heuristic", CHANGED)
        if width != replica.task.num_features and (width or replica.judge.needs_actions):
            raise ValueError(
                f"The agent's decisions have {replica.task.num_features or 'no'} features; "
                "give verdict those of the actions, as x."
            )
        rows = None if x is None else x * np.ones((len(replica.arms), 1))
        return Verdict(*replica.judge.verdict(replica.store, follower, rows, replica.store.has_expired()))

    def history(self) -> pd.DataFrame:
        """A row for each decision. The reward is NaN until it arrives, and each outcome has a column.

        `probabilities` maps every arm to the chance that it had. It is None for a warm start, for a decision that a
        file of the first format holds, and where there are over 100 arms. `expired` says whether the reward is the
        default that `expire` gave.
        """
        replica = self._replica
        return history_frame(*replica.transact(lambda: (replica.store.history(), replica.arms), write=False))

    def close(self) -> None:
        """Release the file. Nothing is lost without it."""
        self._replica.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
