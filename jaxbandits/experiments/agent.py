"""A policy that makes real decisions, and loses none."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .._checks import ArrayLike, as_key, real_array, whole_number
from .._forks import fork_error, refuse_stranded_jax
from .._levels import MAX_PULLS
from .._numerics.batching import full_precision
from .._task import Support, Task
from .._version import __version__
from ..families import Bernoulli
from ..inference.diagnostics import warn_of_trouble
from ..inference.posterior import Posterior
from ..policies.base import Policy
from ..stopping.base import StoppingRule, guarantee_of
from .agent_inputs import MAX_NUMBER, arm_names, check_parts, features_of, offered_arms
from .fingerprint import agrees, fingerprint
from .memory_store import MemoryStore
from .observations import read_observations
from .player import Memory, Player
from .sources import open_table
from .store import HISTORY, Event, Store
from .tracker import Tracker

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

_FIRST_ROOM = 4096  # of an approximate engine's history
_MAX_AT_ONCE = 1_000_000

_verdict = jax.jit(full_precision(Player.verdict))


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
        guarantee_note: What that promises.
    """

    stopped: bool
    answer: list[Any]
    guarantee: str
    guarantee_note: str


class Agent:
    """Plays any policy on named arms, with rewards that come late and in any order.

    A decision or a reward is on the disk before its call returns, and a call that raises has changed nothing. Threads
    can share an agent, and processes its file.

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
        self._tracker: Tracker | None = None
        self._lock, self._process = threading.RLock(), os.getpid()
        key = None if seed is None else np.asarray(jax.random.key_data(as_key(seed))).tolist()
        width = None if num_features is None else whole_number("num_features", num_features)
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
            self._open(stored.get("num_features") if width is None else width, None)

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

    def _open(self, num_features: int | None, shared: bool | None) -> Tracker:
        """Check the policy against the shape of the rounds, which the first decision fixes, and record that shape."""
        stored = self._store.settings()
        if (known := stored.get("num_features", num_features)) != num_features and self._store.counts()[0]:
            raise ValueError(
                f"The agent's decisions have {known or 'no'} features, not {num_features or 'none'}; give x so."
            )
        shared = stored.get("shared_context", shared)
        task = Task(len(self.arms), num_features, bool(shared))
        policy, stop = self._policy.prepare(task, self._horizon), self._stop
        for learner in filter(None, (policy, stop)):
            learner.check(task, None)
        if policy.keeps_history(task) or (stop is not None and stop.keeps_history(task)):
            task = dataclasses.replace(task, max_rounds=_FIRST_ROOM)
        key: Any = np.array([self._seed[0], self._seed[-1]], np.uint32)  # raw, since a typed key is slow to pass
        horizon: Any = np.int32(self._horizon)
        tracker = Tracker(Player(policy, stop and stop.prepare(task, self._horizon), horizon, key, task))
        families = [part.family for part in (policy, stop) if getattr(part, "family", None) is not None]  # type: ignore[union-attr]
        beliefs = [policy.posterior(tracker.memory.state), getattr(tracker.memory.stop_state, "posterior", None)]
        supports = [part.support() for part in (*families, *beliefs) if part is not None]
        self._ignores_arm = isinstance(beliefs[0], Posterior) and not beliefs[0].uses_arm
        if isinstance(getattr(stop, "family", None), Bernoulli):
            supports.append(Support(0, 1, discrete=True))
        self._supports = {name: [each.of_arm(place) for each in supports] for name, place in self._places.items()}
        if "shared_context" not in stored:
            self._store.set(num_features=num_features, **({} if shared is None else {"shared_context": shared}))
        for arm, reward in self._store.extreme_rewards():
            self._check_reward(arm, reward, f"A stored reward of {arm!r}")
        self._tracker, self._shape_known = tracker, shared is not None or num_features is None
        return tracker

    def _check_reward(self, arm: Any, reward: float, name: str) -> None:
        for own in self._supports[arm]:
            if not own._allows(reward):
                raise ValueError(f"{name} is {reward:g}, but the policy and the stopping rule need {own}; correct one.")

    def _transact(self, work: Callable[..., T], *args: Any, write: bool = True) -> T:
        """If it fails or is interrupted, the state in memory may be ahead of the file, so it is dropped."""
        if os.getpid() != self._process:
            raise fork_error("opened this agent, and cannot share it")
        with self._lock:
            before = self._tracker, self._tracker and self._tracker.counts
            try:
                return self._store.transact(work, *args, write=write)
            except BaseException as error:
                if not isinstance(error, Exception) or before != (
                    self._tracker,
                    self._tracker and self._tracker.counts,
                ):
                    self._tracker = None
                raise

    def _fits(self, x: np.ndarray | None) -> bool:
        """Whether the rounds are known to have this shape."""
        width = None if x is None else x.shape[-1]
        return self._tracker is not None and self._tracker.player.task.num_features == width and self._shape_known

    def _current(self) -> Tracker:
        return self._tracker or self._open(self._store.settings().get("num_features"), None)

    def _caught_up(self) -> Tracker:
        """The tracker, once it has read what other processes wrote, and has room for another decision."""
        counts = self._store.counts()
        tracker = self._tracker = self._current().with_room(counts[0] + 1)
        if tracker.counts != counts:
            for event in self._store.events(*tracker.counts, self._places):
                tracker.take_in(event)
        return tracker

    def choose(self, x: ArrayLike | None = None, available: Sequence[Any] | None = None) -> Decision:
        """Make and record one decision.

        Args:
            x: `[K, d]`, a row of features for each arm, or one context `[d]` for all.
            available: The names of the arms that may be chosen. By default, all.
        """
        return self._transact(
            self._decide, [features_of(x, len(self.arms), 0)], *offered_arms(available, self._places)
        )[0]

    def choose_many(self, n: int, x: ArrayLike | None = None, available: Sequence[Any] | None = None) -> list[Decision]:
        """Make n decisions, in one transaction. `x` is `[n, K, d]`, or `[n, d]` for a context each."""
        count, features = whole_number("n", n, high=_MAX_AT_ONCE), features_of(x, len(self.arms), 1)
        if features is not None and len(features) != count:
            raise ValueError(f"x has {len(features)} entries for {count} decisions; give [n, K, d] or [n, d].")
        xs = [None] * count if features is None else list(features)
        return self._transact(self._decide, xs, *offered_arms(available, self._places))

    def _decide(self, xs: list[Any], mask: Any, names: list[Any] | None) -> list[Decision]:
        if not self._fits(x := xs[0]):
            self._open(None if x is None else x.shape[-1], x is not None and x.ndim == 1)
        if x is not None and x.ndim == 1 and self._ignores_arm:
            raise ValueError("x is one context, but the model ignores `arm`, so all arms would tie; give a row an arm.")
        decisions = []
        for x in xs:
            tracker = self._caught_up()
            if tracker.counts[0] >= self._horizon:
                raise ValueError(f"The agent's horizon is {self._horizon:,} decisions; reopen it with a longer one.")
            arm, probability, exact, sound = tracker.choose(x, mask)
            if not sound:
                raise FloatingPointError("A score was NaN, so nothing was chosen; check the model against the rewards.")
            choice = self.arms[int(arm)], probability, bool(exact)
            id = self._store.add_decision(*choice, None if x is None else x.tolist(), names)
            tracker.take_in(Event(int(arm), None, x, mask))
            decisions.append(Decision(id, *choice))
        return decisions

    def observe(self, id: int, reward: float) -> None:
        """Record the reward of a decision, once."""
        number = whole_number("id", id, high=MAX_PULLS)
        value = float(reward if isinstance(reward, int | float) else real_array("reward", reward, (0,), "one number"))
        if not abs(value) <= MAX_NUMBER:
            raise ValueError(f"reward is {value}, but it must be a number of at most {MAX_NUMBER:g} in size.")
        self._transact(self._record, number, value)

    def _record(self, id: int, reward: float) -> None:
        if (found := self._store.decision(id)) is None:
            raise ValueError(f"There is no decision {id}; give the id of one that choose returned.")
        arm, earlier, x, counts = found
        if earlier is not None:
            raise ValueError(f"Decision {id} already has the reward {earlier:g}; each takes only one.")
        tracker = self._current()
        self._check_reward(arm, reward, "reward")
        self._store.add_reward(id, reward)
        if tracker.counts == counts:
            tracker.take_in(Event(self._places[arm], reward, x, None))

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
        xs = features_of(source.numbers(features, decimal), len(self.arms), 1) if features else [None] * len(log.arm)

        def record() -> None:
            if self._store.counts()[0]:
                raise ValueError(
                    "The agent has a history already, so a log could count twice; warm-start only a new one."
                )
            if self._tracker is None or self._tracker.player.task.num_features != (len(features) if features else None):
                self._open(len(features) if features else None, None)
            for row, (code, value, x) in enumerate(zip(log.arm, log.reward.tolist(), xs, strict=True)):
                if (name := by_text.get(log.names[code])) is None or abs(value) > MAX_NUMBER:
                    problem = (
                        f"{log.names[code]!r} is none of the agent's arms"
                        if name is None
                        else "the reward is too large"
                    )
                    raise source.error(row, f"{problem}; correct the row")
                self._check_reward(name, value, f"{source.source}, {source.place(row)}: the reward")
                self._store.add_reward(
                    self._store.add_decision(name, None, None, None if x is None else x.tolist(), None), value
                )

        self._transact(record)

    def _now(self) -> tuple[Player, Memory]:
        tracker = self._caught_up()
        return tracker.player, tracker.memory

    @property
    def posterior(self) -> Posterior:
        """The policy's posterior, after every reward so far, with the arms in the order of `arms`."""
        player, memory = self._transact(self._now)
        if (posterior := player.policy.posterior(memory.state)) is None:
            raise ValueError(f"{type(self._policy).__name__} has no posterior; use jb.fit on the history.")
        warn_of_trouble({"The posterior": posterior.diagnostics()})
        return posterior

    def verdict(self, x: ArrayLike | None = None) -> Verdict:
        """Ask the stopping rule. A Bayesian rule on a model with features needs them, as `x`."""
        if self._stop is None:
            raise ValueError("The agent has no stopping rule; give it stop=, or use jb.analyze on its history.")
        features = features_of(x, len(self.arms), 0)
        player, memory = self._transact(self._now)
        width = None if features is None else features.shape[-1]
        if width != player.task.num_features and (width or self._stop.costly):
            raise ValueError(
                f"The agent's decisions have {player.task.num_features or 'no'} features; give verdict x so."
            )
        rows = None if features is None else features * np.ones((len(self.arms), 1))
        stopped, scores = jax.device_get(_verdict(player, memory, rows))
        answer = [self.arms[arm] for arm in np.argsort(-scores, kind="stable")[: self._stop.top]]
        # With features, an arm's rewards are not known to follow one member of the family.
        family = getattr(self._stop, "family", None)
        known = family if player.task.num_features is None else None
        # Whatever the policy, a warm start or the available arms may have followed the rewards.
        return Verdict(bool(stopped), answer, *guarantee_of(self._stop, known, True))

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
