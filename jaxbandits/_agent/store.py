"""An agent's SQLite file: its settings, and every decision and reward as a plain row."""

import contextlib
import ctypes
import heapq
import itertools
import json
import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .roster import Change, Roster
from .schema import APPLICATION_ID, FORMAT_VERSION, MIGRATIONS, SCHEMA

T = TypeVar("T")

_PATIENCE = 600  # seconds to wait for another process
_NAP = 0.05  # seconds of that which SQLite waits at a time, deaf to Ctrl-C
_COUNTS = "ifnull((SELECT max(id) FROM decisions), 0), ifnull((SELECT max(number) FROM rewards), 0)"
HISTORY = (
    "id",
    "arm",
    "probability",
    "reward",
    "exact",
    "x",
    "available",
    "decided",
    "rewarded",
    "probabilities",
    "expired",
)


class Event(NamedTuple):
    """A decision, or with a reward, that reward's arrival."""

    arm: int
    reward: float | None
    x: Any
    available: Sequence[bool] | None
    id: int = 0  # of a stored reward's decision
    outcomes: dict[str, Any] | None = None  # a row that has them, but no reward, has 0 for that


def own_features(x: list[Any], arm: int) -> list[float]:
    """One arm's part of a stored `x`."""
    return x[arm] if isinstance(x[0], list) else x


def _loaded(texts: Sequence[str | None]) -> list[Any]:
    return [text and json.loads(text) for text in texts]


def _release(db: sqlite3.Connection, owner: int) -> None:
    """A forked process leaks the connection: to close it would roll back a transaction that its parent is making."""
    if os.getpid() == owner:
        db.close()
    else:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(db))


class Store:
    """Nothing is acknowledged before its transaction is on the disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        try:
            self._db = sqlite3.connect(
                os.path.abspath(path), timeout=_NAP, isolation_level=None, check_same_thread=False
            )
            self.close = weakref.finalize(self, _release, self._db, os.getpid())
            # macOS's plain fsync stops at the drive's cache. With no spill, only BEGIN and COMMIT wait for a lock.
            for setting in ("synchronous = EXTRA", "fullfsync = ON", "cache_spill = OFF"):
                self._patiently(f"PRAGMA {setting}")
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None
        self.transact(self._check_format)

    def _check_format(self) -> None:
        kind, version = (self._db.execute(f"PRAGMA {n}").fetchone()[0] for n in ("application_id", "user_version"))
        if kind == 0 and not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in SCHEMA:
                self._db.execute(statement)
        elif kind != APPLICATION_ID:
            raise ValueError(f"{self.name} is some other database; give the agent a file of its own.")
        elif version > FORMAT_VERSION:
            raise ValueError(
                f"{self.name} has format version {version}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade jaxbandits."
            )

    def upgrade(self) -> None:
        """Bring an older file up to date. It is undone with the transaction that it is part of."""
        for version in range(self._db.execute("PRAGMA user_version").fetchone()[0], FORMAT_VERSION):
            for statement in (*MIGRATIONS[version], f"PRAGMA user_version = {version + 1}"):
                self._db.execute(statement)

    def _explained(self, error: sqlite3.DatabaseError) -> Exception:
        if isinstance(error, sqlite3.OperationalError):
            return OSError(f"{self.name} cannot be used ({error}), so nothing was changed; correct that and retry.")
        if isinstance(error, sqlite3.ProgrammingError):
            return ValueError("The agent is closed; open it again.")
        return ValueError(f"{self.name} is not an agent's file, or is damaged ({error}); give another.")

    def _patiently(self, statement: str) -> None:
        """Wait for the lock that it needs in Python, where a signal is heard."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                self._db.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(_NAP / 50)

    def transact(self, work: Callable[..., T], *args: Any, write: bool = True) -> T:
        """All of the work happens, or none. A writer keeps other writers out from the start."""
        try:
            try:
                self._patiently("BEGIN IMMEDIATE" if write else "BEGIN")
                if not write:
                    self._patiently("PRAGMA schema_version")  # the first read takes the lock
                result = work(*args)
                self._patiently("COMMIT")
                return result
            finally:
                if self._db.in_transaction:
                    self._db.execute("ROLLBACK")
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None

    def settings(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._db.execute("SELECT name, value FROM settings")}

    def set(self, **settings: Any) -> None:
        rows = [(name, json.dumps(value)) for name, value in settings.items()]
        self._db.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)

    def counts(self) -> tuple[int, int]:
        """Of decisions and of rewards."""
        return self._db.execute(f"SELECT {_COUNTS}").fetchone()

    def num_changes(self) -> int:
        return self._db.execute("SELECT ifnull(max(number), 0) FROM changes").fetchone()[0]

    def changes(self) -> list[Change]:
        rows = self._db.execute("SELECT arm, active, last_decision FROM changes ORDER BY number")
        return [Change(arm, bool(active), last) for arm, active, last in rows]

    def add_change(self, arm: Any, active: bool) -> None:
        self._db.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?)", (arm, active, self.counts()[0], time.time()))

    def unanswered(self, until: float) -> list[tuple[int, Any, Any]]:
        """The id, arm and features of each decision up to that time that has no reward."""
        query = (
            "SELECT id, arm, x FROM decisions WHERE time <= ? AND id NOT IN (SELECT decision FROM rewards) ORDER BY id"
        )
        return [(id, arm, x and json.loads(x)) for id, arm, x in self._db.execute(query, (until,))]

    def mark_expired(self, ids: list[int]) -> None:
        self._db.executemany("INSERT INTO expired VALUES (?)", zip(ids))

    def is_expired(self, id: int) -> bool:
        return self._db.execute("SELECT 1 FROM expired WHERE decision = ?", (id,)).fetchone() is not None

    def has_expired(self) -> bool:
        return self._db.execute("SELECT 1 FROM expired").fetchone() is not None

    def add_decision(
        self, arm: Any, probability: float, exact: bool, x: Any, available: Any, chances: Any = None
    ) -> int:
        row = arm, probability, exact, x and json.dumps(x), available and json.dumps(available), time.time()
        query = "INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
        return self._db.execute(query, (*row, chances and json.dumps(chances))).lastrowid or 0

    def decision(self, id: int) -> tuple[Any, Any, Any] | None:
        """Its arm, any reward or the text of its outcomes, and any features."""
        query = "SELECT arm, ifnull(outcomes, reward), x FROM decisions LEFT JOIN rewards ON decision = id WHERE id = ?"
        row = self._db.execute(query, (id,)).fetchone()
        return row and (row[0], row[1], row[2] and json.loads(row[2]))

    def extreme_rewards(self) -> list[tuple[Any, float]]:
        """Each arm's least and greatest reward, and one that is not whole if it has any."""
        query = (
            "SELECT arm, min(reward), max(reward), max(CASE WHEN reward != round(reward) THEN reward END) "
            "FROM rewards JOIN decisions ON id = decision GROUP BY arm"
        )
        return [(arm, value) for arm, *values in self._db.execute(query) for value in values if value is not None]

    def add_reward(self, id: int, reward: float | None, outcomes: dict[str, Any] | None = None) -> None:
        query = "INSERT INTO rewards VALUES (NULL, ?, ?, (SELECT max(id) FROM decisions), ?, ?)"
        self._db.execute(query, (id, reward, time.time(), None if outcomes is None else json.dumps(outcomes)))

    def add_log(
        self, arms: list[Any], rewards: list[Any], xs: list[Any] | None, outcomes: list[Any] | None = None
    ) -> None:
        """The first rows: decisions that have no probability, each with its reward."""
        ids, now = range(1, len(arms) + 1), time.time()
        texts = [None] * len(arms) if xs is None else map(str, xs)  # a list of finite floats prints as JSON
        query = f"INSERT INTO decisions VALUES (?, ?, NULL, NULL, ?, NULL, {now!r}, NULL)"
        self._db.executemany(query, zip(ids, arms, texts, strict=True))
        rows = zip(ids, rewards, [None] * len(arms) if outcomes is None else map(json.dumps, outcomes), strict=True)
        self._db.executemany(f"INSERT INTO rewards VALUES (?1, ?1, ?2, ?1, {now!r}, ?3)", rows)

    def events(self, decisions: int, rewards: int, places: Roster) -> Generator[Event, None, None]:
        """All but the first few of each, in the order in which they happened. Close it: an open query holds a lock."""
        made = self._db.execute(
            "SELECT id, 0, arm, NULL, x, available, 0, NULL FROM decisions WHERE id > ? ORDER BY id", (decisions,)
        )
        arrived = self._db.execute(
            "SELECT last_decision, number, arm, ifnull(reward, 0), x, NULL, id, outcomes FROM rewards "
            "JOIN decisions ON id = decision WHERE number > ? ORDER BY number",
            (rewards,),
        )
        with contextlib.closing(made), contextlib.closing(arrived):
            for latest, _, arm, reward, x, available, id, outcomes in heapq.merge(made, arrived):
                mask = places.mask(available and set(json.loads(available)), latest)
                yield Event(
                    places[arm],
                    reward,
                    None if x is None else json.loads(x),
                    mask,
                    id,
                    outcomes and json.loads(outcomes),
                )

    def made(self, decisions: int, places: Roster, width: int | None) -> tuple[Any, Any]:
        """The arm of each decision but the first few, and that arm's features if there are any."""
        query = f"SELECT arm{', x' if width else ''} FROM decisions WHERE id > ? ORDER BY id"
        rows = self._db.execute(query, (decisions,)).fetchall()
        arms = [places[row[0]] for row in rows]
        if not width:
            return arms, None
        # Reading numbers is the slow part, so the other arms' are passed over as text.
        parts = (x.split("],") for _, x in rows)
        own = ",".join(part[arm if len(part) > 1 else 0].strip("[] ") for arm, part in zip(arms, parts, strict=True))
        return arms, np.fromstring(own, sep=",").reshape(len(arms), width)

    def arrived(self, rewards: int) -> np.ndarray:
        """A row for each reward but the first few: its decision, itself, and the latest decision when it came."""
        query = "SELECT decision, ifnull(reward, 0), last_decision FROM rewards WHERE number > ? ORDER BY number"
        with contextlib.closing(self._db.execute(query, (rewards,))) as rows:
            return np.fromiter(itertools.chain.from_iterable(rows), float).reshape(-1, 3)

    def outcomes(self, rewards: int) -> list[dict[str, Any] | None]:
        """Those of each reward but the first few."""
        rows = self._db.execute("SELECT outcomes FROM rewards WHERE number > ? ORDER BY number", (rewards,))
        return [text and json.loads(text) for (text,) in rows]

    def lacks_a_reward(self) -> bool:
        """Whether some row has only outcomes."""
        return self._db.execute("SELECT 1 FROM rewards WHERE reward IS NULL").fetchone() is not None

    def history(self) -> list[tuple[Any, ...]]:
        """The columns of `HISTORY`, and then the outcomes."""
        query = (
            "SELECT id, arm, probability, reward, exact, x, available, decisions.time, rewards.time, probabilities, "
            "id IN expired, outcomes FROM decisions LEFT JOIN rewards ON decision = id ORDER BY id"
        )
        return [
            (*row[:5], *_loaded(row[5:7]), *row[7:9], *_loaded(row[9:10]), row[10], *_loaded(row[11:]))
            for row in self._db.execute(query)
        ]
