"""An agent's store, and the copy of its state in memory, which every transaction keeps in step with it."""

import copy
import dataclasses
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from .._core.columns import kept_names, reordered
from .._core.forks import fork_error
from .._core.round import no_tally
from .._core.task import Task
from .._loop.bind import bind
from .._loop.events import as_it_is_now
from .._loop.outcomes import OutcomeModels, as_feedback, flattened
from .._loop.streams import FirstAgentStreams
from .._programs.pinning import feature_names_in, pinned, programs_in
from .._version import __version__
from ..inference.posterior import Posterior
from ..policies.base import Policy
from ..stopping.base import StoppingRule
from .fingerprint import agrees, fingerprint
from .follower import Follower
from .judge import Judge
from .ledger import Ledger
from .memory_store import MemoryStore
from .notices import Notices
from .store import Store

T = TypeVar("T")

_FIRST_ROOM = 4096  # of an approximate engine's history


class Replica:
    """It takes `Agent`'s arguments, once they are checked. Call its other methods only within `transact`."""

    def __init__(
        self,
        policy: Policy,
        stop: StoppingRule | None,
        arms: tuple[Any, ...],
        path: str | os.PathLike[str] | None,
        seed: list[int] | None,
        width: int | None,
        horizon: int,
        rebuild: bool,
    ) -> None:
        self.arms, self.horizon, self._policy = arms, horizon, policy
        self.places = {name: place for place, name in enumerate(arms)}
        self.follower: Follower | None = None
        self.task = Task(len(arms))
        self.notices, self._busy = Notices(), False
        self._lock, self._process = threading.RLock(), os.getpid()
        self._pinned = pinned((policy, stop), len(arms), width)
        self.store = MemoryStore() if path is None else Store(path)
        try:
            self.store.transact(self._adopt, seed, width, rebuild)
        except BaseException:
            self.store.close()
            raise

    def _adopt(self, seed: list[int] | None, width: int | None, rebuild: bool) -> None:
        self.store.upgrade()
        stored = self.store.settings()
        self._seed = seed or stored.get("seed", [0, 0])
        mine = {"policy": fingerprint(self._policy), "seed": self._seed}
        self._as_simulated = not stored or stored.get("streams") == "simulated"
        if stored:
            self._check_file(stored, mine, rebuild)
        else:
            self.store.set(streams="simulated")
        if rebuild or not stored:
            self.store.set(arms=self.arms, version=__version__, **mine)
        if width is not None or "num_features" in stored:
            follower = self.open(stored.get("num_features") if width is None else width, None)
            for arm, reward in self.store.extreme_rewards() if rebuild else ():
                follower.allowed.check(self.places[arm], reward, f"A stored reward of {arm!r}", rule=False)
            self._check_stored_outcomes(follower.tracker.bound.task, rebuild)

    def _check_stored_outcomes(self, task: Task, rebuild: bool) -> None:
        """Another model, or a new stopping rule, may need what the rows lack."""
        if task.has_reward and self.store.lacks_a_reward():
            raise no_tally(f"The policy or the stopping rule needs rewards from {self.store.name}")
        if rebuild and task.outcomes and self.store.counts()[1]:
            (ledger := Ledger(self.places, task)).read(self.store)
            (arm, x, _), stored = ledger.rows(), self.store.outcomes(0)
            columns = as_feedback(task, None, flattened(task, stored)).outcomes
            self.models.checked(arm, x, columns, lambda name, row: f"{name} of decision {ledger.ids[row]}")

    def _check_file(self, stored: dict[str, Any], mine: dict[str, Any], rebuild: bool) -> None:
        if stored["arms"] != list(self.arms):
            raise ValueError(
                f"{self.store.name} has the arms {stored['arms']}; give those, in that order, or a new file."
            )
        for name in ("policy", "seed"):
            if not rebuild and not agrees(stored[name], mine[name]):
                what = "policy or model" if name == "policy" else name
                raise ValueError(
                    f"{self.store.name} was made with another {what}; give that one, or pass rebuild=True."
                )

    def open(self, num_features: int | None, shared: bool | None, num_new: int = 0) -> Follower:
        """Check the policy against the shape of the rounds, which the first decision fixes, and record that shape."""
        stored = self.store.settings()
        if (known := stored.get("num_features", num_features)) != num_features and self.store.counts()[0]:
            raise ValueError(
                f"The agent's decisions have {known or 'no'} features, not {num_features or 'none'}; give x so."
            )
        shared = stored.get("shared_context", shared)
        task = Task(len(self.arms), num_features, bool(shared))
        if self.follower is not None and task == self.task:
            follower = copy.copy(self.follower)  # a new object, which `_transact` drops if the settings are undone
        else:
            follower = self._new_follower(task, self.store.counts()[0] + num_new)
        if "shared_context" not in stored:
            self.store.set(num_features=num_features, **({} if shared is None else {"shared_context": shared}))
        self.task, self.shape_known = task, shared is not None or num_features is None
        self.follower = follower
        return follower

    def _new_follower(self, task: Task, num_decisions: int) -> Follower:
        self._pinned = pinned(self._pinned, task.num_arms, task.num_features)
        self.models = OutcomeModels(self._pinned)
        bound = bind(*self._pinned, self.models.task(task), self.horizon, None).with_room(_FIRST_ROOM)
        seed: Any = np.array([self._seed[0], self._seed[-1]], np.uint32)
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        if self._as_simulated:
            key = jax.random.fold_in(key, 0)  # as for a study's first run
        else:
            bound = dataclasses.replace(bound, streams=FirstAgentStreams)
        bound = as_it_is_now(bound, live=True)
        follower = Follower(bound, key, self.places, num_decisions)
        belief = bound.policy.posterior(follower.tracker.state.policy)
        self.looks_up = any(program.proof.looks_up for program in programs_in(bound.policy))
        self.prior = belief if isinstance(belief, Posterior) else None
        self.judge = None if bound.stop is None else Judge(bound, key, self.places)
        return follower

    def transact(self, work: Callable[..., T], *args: Any, write: bool = True) -> T:
        """If it fails or is interrupted, the state in memory may be ahead of the file, and is then dropped."""
        if os.getpid() != self._process:
            raise fork_error("opened this agent, and cannot share it")
        with self._lock:
            if self._busy:
                raise RuntimeError("The agent was called from within one of its own calls; let that one return first.")
            follower = self.follower
            self._stored: tuple[int, int] | None = None  # the counts before any write, once they have been read
            try:
                self._busy = True
                return self.store.transact(work, *args, write=write)
            except BaseException as error:
                if self.follower is not follower or (
                    follower and self._stored and (follower.counts != self._stored or not isinstance(error, Exception))
                ):
                    self.follower = None
                raise
            finally:
                self._busy = False

    def has_width(self, width: int | None) -> bool:
        return self.follower is not None and self.task.num_features == width

    def caught_up(self) -> Follower:
        """The follower, once it has read what other processes wrote. A transaction calls it before it writes."""
        self._stored = self.store.counts()
        follower = self.follower
        if follower is None or (follower.counts != self._stored and not (follower.counts[0] and self.shape_known)):
            # The first decision, which another process may have made, fixes the features.
            settings = self.store.settings()
            if not self.has_width(width := settings.get("num_features")) or (
                "shared_context" in settings and not self.shape_known
            ):
                self.open(width, None)
            follower = cast(Follower, self.follower)
        if follower.counts != self._stored:
            follower.catch_up(self.store)
        return follower

    def by_name(self, values: Any, columns: tuple[str, ...] | None) -> Any:
        """Named features in the order of the first that had names, which is stored."""
        if columns is None:
            return values
        stored = tuple(self.store.settings().get("feature_names", ()))
        if (known := kept_names(stored or feature_names_in(self._pinned), columns)) != stored:
            self.store.set(feature_names=known)
        return reordered(values, columns, known)

    def now(self) -> Follower:
        """The follower, caught up and checked."""
        (follower := self.caught_up()).check(self.store)
        return follower

    def close(self) -> None:
        if os.getpid() == self._process:  # in a fork, the lock may be held by a thread that is gone
            with self._lock:
                self.store.close()
