"""A policy that makes real decisions, and loses none."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._core.checks import ArrayLike, as_key, real_array, whole_number
from .._core.columns import kept_names, names_of, reordered
from .._core.forks import fork_error, refuse_stranded_jax
from .._core.levels import MAX_PULLS
from .._core.task import Task
from .._loop.bind import bind
from .._loop.events import as_it_is_now
from .._programs.pinning import feature_names_in, pinned, programs_in
from .._tables.log import read_observations
from .._tables.sources import open_table
from .._version import __version__
from ..inference.diagnostics import warn_of_trouble
from ..inference.posterior import Posterior
from ..policies.base import Policy
from ..stopping.base import StoppingRule
from .fingerprint import agrees, fingerprint
from .follower import Follower, Unlearnable
from .inputs import MAX_NUMBER, arm_names, check_parts, features_of, offered_arms
from .judge import Judge
from .memory_store import MemoryStore
from .notices import Notices, warn_of_gaps
from .store import HISTORY, Store

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

_FIRST_ROOM = 4096  # of an approximate engine's history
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
        answer: The names of the arms that it would recommend, best first.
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
        arms: Their names, as text or whole numbers.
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
        self.arms, self._policy, self._stop = arm_names(arms), policy, stop
        self._places = {name: place for place, name in enumerate(self.arms)}
        self._horizon = whole_number("horizon", horizon, high=MAX_PULLS)
        self._follower: Follower | None = None
        self._task = Task(len(self.arms))
        self._notices, self._busy = Notices(), False
        self._lock, self._process = threading.RLock(), os.getpid()
        key = None if seed is None else np.asarray(jax.random.key_data(as_key(seed))).tolist()
        width = None if num_features is None else whole_number("num_features", num_features)
        self._pinned = pinned((policy, stop), len(self.arms), width)
        self._store = MemoryStore() if path is None else Store(path)
        try:
            self._store.transact(self._adopt, key, width, rebuild)
        except BaseException:
            self._store.close()
            raise

    def _adopt(self, seed: list[int] | None, width: int | None, rebuild: bool) -> None:
        stored = self._store.settings()
        self._seed = seed or stored.get("seed", [0, 0])
        mine = {"policy": fingerprint(self._policy), "seed": self._seed}
        if stored:
            self._check_file(stored, mine, rebuild)
        if rebuild or not stored:
            self._store.set(arms=self.arms, version=__version__, **mine)
        if width is not None or "num_features" in stored:
            follower = self._open(stored.get("num_features") if width is None else width, None)
            for arm, reward in self._store.extreme_rewards() if rebuild else ():
                follower.allowed.check(self._places[arm], reward, f"A stored reward of {arm!r}", rule=False)

    def _check_file(self, stored: dict[str, Any], mine: dict[str, Any], rebuild: bool) -> None:
        if stored["arms"] != list(self.arms):
            raise ValueError(
                f"{self._store.name} has the arms {stored['arms']}; give those, in that order, or a new file."
            )
        for name in ("policy", "seed"):
            if not rebuild and not agrees(stored[name], mine[name]):
                what = "policy or model" if name == "policy" else name
                raise ValueError(
                    f"{self._store.name} was made with another {what}; give that one, or pass rebuild=True."
                )

    def _open(self, num_features: int | None, shared: bool | None, num_new: int = 0) -> Follower:
        """Check the policy against the shape of the rounds, which the first decision fixes, and record that shape."""
        stored = self._store.settings()
        if (known := stored.get("num_features", num_features)) != num_features and self._store.counts()[0]:
            raise ValueError(
                f"The agent's decisions have {known or 'no'} features, not {num_features or 'none'}; give x so."
            )
        shared = stored.get("shared_context", shared)
        task = Task(len(self.arms), num_features, bool(shared))
        if self._follower is not None and task == self._task:
            follower = copy.copy(self._follower)  # a new object, which `_transact` drops if the settings are undone
        else:
            follower = self._new_follower(task, self._store.counts()[0] + num_new)
        if "shared_context" not in stored:
            self._store.set(num_features=num_features, **({} if shared is None else {"shared_context": shared}))
        self._task, self._shape_known = task, shared is not None or num_features is None
        self._follower = follower
        return follower

    def _new_follower(self, task: Task, num_decisions: int) -> Follower:
        self._pinned = pinned(self._pinned, task.num_arms, task.num_features)
        bound = as_it_is_now(bind(*self._pinned, task, self._horizon, None).with_room(_FIRST_ROOM), live=True)
        seed: Any = np.array([self._seed[0], self._seed[-1]], np.uint32)
        key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), 0)  # as for a study's first run
        follower = Follower(bound, key, self._places, num_decisions)
        belief = bound.policy.posterior(follower.tracker.state.policy)
        self._looks_up = any(program.proof.looks_up for program in programs_in(bound.policy))
        self._prior = belief if isinstance(belief, Posterior) else None
        self._judge = None if bound.stop is None else Judge(bound, key, self._places)
        return follower

    def _transact(self, work: Callable[..., T], *args: Any, write: bool = True) -> T:
        """If it fails or is interrupted, the state in memory may be ahead of the file, and is then dropped."""
        if os.getpid() != self._process:
            raise fork_error("opened this agent, and cannot share it")
        with self._lock:
            if self._busy:
                raise RuntimeError("The agent was called from within one of its own calls; let that one return first.")
            follower = self._follower
            self._stored: tuple[int, int] | None = None  # the counts before any write, once they have been read
            try:
                self._busy = True
                return self._store.transact(work, *args, write=write)
            except BaseException as error:
                if self._follower is not follower or (
                    follower and self._stored and (follower.counts != self._stored or not isinstance(error, Exception))
                ):
                    self._follower = None
                raise
            finally:
                self._busy = False

    def _has_width(self, width: int | None) -> bool:
        return self._follower is not None and self._task.num_features == width

    def _caught_up(self) -> Follower:
        """The follower, once it has read what other processes wrote. A transaction calls it before it writes."""
        self._stored = self._store.counts()
        follower = self._follower
        if follower is None or (follower.counts != self._stored and not (follower.counts[0] and self._shape_known)):
            # The first decision, which another process may have made, fixes the features.
            settings = self._store.settings()
            if not self._has_width(width := settings.get("num_features")) or (
                "shared_context" in settings and not self._shape_known
            ):
                self._open(width, None)
            follower = cast(Follower, self._follower)
        if follower.counts != self._stored:
            follower.catch_up(self._store)
        return follower

    def choose(self, x: ArrayLike | None = None, available: Sequence[Any] | None = None) -> Decision:
        """Make and record one decision.

        Args:
            x: `[K, d]`, a row of features for each arm, or one context `[d]` for all. Named columns are matched by
                name.
            available: The names of the arms that may be chosen. By default, all.
        """
        return self._transact(
            self._decide, [features_of(x, len(self.arms), 0)], names_of(x), *offered_arms(available, self._places)
        )[0]

    def choose_many(self, n: int, x: ArrayLike | None = None, available: Sequence[Any] | None = None) -> list[Decision]:
        """Make n decisions, in one transaction. `x` is `[n, K, d]`, or `[n, d]` for a context each."""
        count, features = whole_number("n", n, high=_MAX_AT_ONCE), features_of(x, len(self.arms), 1)
        if features is not None and len(features) != count:
            raise ValueError(f"x has {len(features)} entries for {count} decisions; give [n, K, d] or [n, d].")
        xs = [None] * count if features is None else list(features)
        return self._transact(self._decide, xs, names_of(x), *offered_arms(available, self._places))

    def _by_name(self, values: Any, columns: tuple[str, ...] | None) -> Any:
        """Named features in the order of the first that had names, which is stored."""
        if columns is None:
            return values
        stored = tuple(self._store.settings().get("feature_names", ()))
        if (known := kept_names(stored or feature_names_in(self._pinned), columns)) != stored:
            self._store.set(feature_names=known)
        return reordered(values, columns, known)

    def _decide(self, xs: Any, columns: tuple[str, ...] | None, mask: Any, names: list[Any] | None) -> list[Decision]:
        xs = self._by_name(xs, columns)
        width = None if (x := xs[0]) is None else x.shape[-1]
        if not (self._has_width(width) and self._shape_known):
            self._open(width, x is not None and x.ndim == 1)
        follower, store, decisions = self._caught_up(), self._store, []
        if width != self._task.num_features:
            self._open(width, None)  # which refuses, since another process has fixed the features
        if x is not None and self._prior is not None:
            if x.ndim == 1 and not self._prior.uses_arm:
                raise ValueError(
                    "x is one context, but the model ignores `arm`, so all arms would tie; give a row an arm."
                )
            for x in xs if self._looks_up else ():
                self._prior._check_features(np.arange(len(self.arms)), x * np.ones((len(self.arms), 1)))
        for x in xs:
            if follower.counts[0] >= self._horizon:
                raise ValueError(f"The agent's horizon is {self._horizon:,} decisions; reopen it with a longer one.")
            arm, probability, exact, _ = follower.choose(store, x, mask)
            choice = self.arms[int(arm)], probability, bool(exact)
            decisions.append(Decision(store.add_decision(*choice, None if x is None else x.tolist(), names), *choice))
            follower.decided(int(arm), x, mask)
        if follower.careful:
            self._notices.tell(follower)
        return decisions

    def observe(self, id: int, reward: float) -> None:
        """Record the reward of a decision, once. One that would make a posterior NaN is refused."""
        number = whole_number("id", id, high=MAX_PULLS)
        value = float(reward if isinstance(reward, int | float) else real_array("reward", reward, (0,), "one number"))
        if not abs(value) <= MAX_NUMBER:
            raise ValueError(f"reward is {value}, but it must be a number of at most {MAX_NUMBER:g} in size.")
        self._transact(self._record, number, value)

    def _record(self, id: int, reward: float) -> None:
        if (found := self._store.decision(id)) is None:
            raise ValueError(f"There is no decision {id}; give the id of one that choose returned.")
        arm, earlier, x = found
        if earlier is not None:
            raise ValueError(f"Decision {id} already has the reward {earlier:g}; each takes only one.")
        follower, place = self._caught_up(), self._places[arm]
        follower.allowed.check(place, reward, "reward")
        self._store.add_reward(id, reward)
        try:
            follower.rewarded(self._store, place, reward, x)
        except Unlearnable as error:
            raise ValueError(f"reward is {reward:g}, {error}.") from None
        if follower.careful:
            self._notices.tell(follower)

    def warm_start(
        self,
        table: Any,
        *,
        arm: str = "arm",
        reward: str = "reward",
        features: Sequence[str] | None = None,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        sheet: str | None = None,
    ) -> None:
        """Learn from a log, a DataFrame or a file, before the first decision. Its rows have no probability.

        `features` names the columns of each row's context.
        """
        source = open_table(table, [arm, reward, *(features or ())], encoding, sheet)
        log, by_text = read_observations(source, arm, reward, None, decimal), {str(name): name for name in self.arms}
        xs = features_of(source.numbers(features, decimal), len(self.arms), 1) if features else None
        places = np.array([self._places.get(by_text.get(name), -1) for name in log.names])[log.arm]

        def record() -> None:
            if self._store.counts()[0]:
                raise ValueError(
                    "The agent has a history already, so a log could count twice; warm-start only a new one."
                )
            if not self._has_width(width := len(features) if features else None):
                self._open(width, None, len(places))
            follower = self._caught_up()
            bad = (places < 0) | (np.abs(log.reward) > MAX_NUMBER) | ~follower.allowed.holds(places, log.reward)
            if bad[row := int(bad.argmax())]:
                if places[row] < 0:
                    raise source.error(row, f"{log.names[log.arm[row]]!r} is none of the agent's arms; correct the row")
                follower.allowed.check(
                    places[row], log.reward[row], f"{source.source}, {source.place(row)}: the reward"
                )
                raise source.error(row, "the reward is too large; correct the row")
            rows = self._by_name(xs, tuple(map(str, features))).tolist() if features else None
            self._store.add_log([self.arms[place] for place in places.tolist()], log.reward.tolist(), rows)
            try:
                follower.catch_up(self._store, refuse=True)
            except Unlearnable as error:
                raise source.error(error.id - 1, f"the reward is {log.reward[error.id - 1]:g}, {error}") from None
            self._notices.tell(follower)

        self._transact(record)

    def _now(self) -> Follower:
        (follower := self._caught_up()).check(self._store)
        return follower

    def _posterior(self) -> Posterior:
        tracker = (follower := self._now()).tracker
        if (posterior := tracker.bound.policy.posterior(tracker.state.policy)) is None:
            raise ValueError(f"{type(self._policy).__name__} has no posterior; use jb.fit on the history.")
        warn_of_gaps(follower.left_out)
        blurred = {"rounding": True} if not posterior.num_features and posterior._is_blurred(None) else {}
        warn_of_trouble({"The posterior": posterior.diagnostics() | blurred})
        names = self._store.settings().get("feature_names")
        return posterior._with_feature_names(tuple(names)) if names else posterior

    @property
    def posterior(self) -> Posterior:
        """The policy's posterior, after every reward so far, with the arms in the order of `arms`."""
        return self._transact(self._posterior)

    def verdict(self, x: ArrayLike | None = None) -> Verdict:
        """Ask the stopping rule. A Bayesian rule on a model with features needs them, as `x`.

        If rewards are seen to arrive sooner or later according to their values, it uses only the decisions before the
        first that is unanswered.
        """
        if self._stop is None:
            raise ValueError("The agent has no stopping rule; give it stop=, or use jb.analyze on its history.")
        return self._transact(self._verdict, features_of(x, len(self.arms), 0), names_of(x))

    def _verdict(self, x: np.ndarray | None, columns: tuple[str, ...] | None) -> Verdict:
        x = self._by_name(x, columns)
        follower, width = self._now(), None if x is None else x.shape[-1]
        assert self._stop is not None and self._judge is not None
        if width != self._task.num_features and (width or self._stop.costly):
            raise ValueError(
                f"The agent's decisions have {self._task.num_features or 'no'} features; give verdict x so."
            )
        rows = None if x is None else x * np.ones((len(self.arms), 1))
        stopped, answer, *guarantee = self._judge.verdict(self._store, follower, rows)
        return Verdict(stopped, [self.arms[arm] for arm in answer], *guarantee)

    def history(self) -> pd.DataFrame:
        """A row for each decision. The reward is NaN until it arrives."""
        import pandas as pd

        frame = pd.DataFrame(self._transact(self._store.history, write=False), columns=HISTORY)
        times = {
            name: pd.to_datetime(frame[name].astype(float), unit="s", utc=True) for name in ("decided", "rewarded")
        }
        return frame.astype({"id": int, "probability": float, "reward": float, "exact": "boolean"}).assign(**times)

    def close(self) -> None:
        """Release the file. Nothing is lost without it."""
        if os.getpid() == self._process:  # in a fork, the lock may be held by a thread that is gone
            with self._lock:
                self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
