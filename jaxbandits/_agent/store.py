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

T = TypeVar("T")

FORMAT_VERSION = 1
_APPLICATION_ID = 0x4A424147  # "JBAG"
_PATIENCE = 600  # seconds to wait for another process
_NAP = 0.05  # seconds of that which SQLite waits at a time, deaf to Ctrl-C
_SCHEMA = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE decisions (id INTEGER PRIMARY KEY, arm NOT NULL, probability REAL, exact INTEGER, x TEXT, "
    "available TEXT, time REAL NOT NULL)",
    "CREATE TABLE rewards (number INTEGER PRIMARY KEY, decision INTEGER NOT NULL UNIQUE REFERENCES decisions, "
    "reward REAL NOT NULL, last_decision INTEGER NOT NULL, time REAL NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_COUNTS = "ifnull((SELECT max(id) FROM decisions), 0), ifnull((SELECT max(number) FROM rewards), 0)"
HISTORY = ("id", "arm", "probability", "reward", "exact", "x", "available", "decided", "rewarded")


class Event(NamedTuple):
    """A decision, or with a reward, that reward's arrival."""

    arm: int
    reward: float | None
    x: Any
    available: Sequence[bool] | None
    id: int = 0  # of a stored reward's decision


def own_features(x: list[Any], arm: int) -> list[float]:
    """One arm's part of a stored `x`."""
    return x[arm] if isinstance(x[0], list) else x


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
            for statement in _SCHEMA:
                self._db.execute(statement)
        elif kind != _APPLICATION_ID:
            raise ValueError(f"{self.name} is some other database; give the agent a file of its own.")
        elif version > FORMAT_VERSION:
            raise ValueError(
                f"{self.name} has format version {version}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade jaxbandits."
            )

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

    def add_decision(self, arm: Any, probability: float | None, exact: bool | None, x: Any, available: Any) -> int:
        row = arm, probability, exact, x and json.dumps(x), available and json.dumps(available), time.time()
        return self._db.execute("INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0

    def decision(self, id: int) -> tuple[Any, float | None, Any] | None:
        """Its arm, any reward and any features."""
        query = "SELECT arm, reward, x FROM decisions LEFT JOIN rewards ON decision = id WHERE id = ?"
        row = self._db.execute(query, (id,)).fetchone()
        return row and (row[0], row[1], row[2] and json.loads(row[2]))

    def extreme_rewards(self) -> list[tuple[Any, float]]:
        """Each arm's least and greatest reward, and one that is not whole if it has any."""
        query = (
            "SELECT arm, min(reward), max(reward), max(CASE WHEN reward != round(reward) THEN reward END) "
            "FROM rewards JOIN decisions ON id = decision GROUP BY arm"
        )
        return [(arm, value) for arm, *values in self._db.execute(query) for value in values if value is not None]

    def add_reward(self, id: int, reward: float) -> None:
        query = "INSERT INTO rewards VALUES (NULL, ?, ?, (SELECT max(id) FROM decisions), ?)"
        self._db.execute(query, (id, reward, time.time()))

    def add_log(self, arms: list[Any], rewards: list[float], xs: list[Any] | None) -> None:
        """The first rows: decisions that have no probability, each with its reward."""
        ids, now = range(1, len(arms) + 1), time.time()
        texts = [None] * len(arms) if xs is None else map(str, xs)  # a list of finite floats prints as JSON
        query = f"INSERT INTO decisions VALUES (?, ?, NULL, NULL, ?, NULL, {now!r})"
        self._db.executemany(query, zip(ids, arms, texts, strict=True))
        self._db.executemany(f"INSERT INTO rewards VALUES (?1, ?1, ?2, ?1, {now!r})", zip(ids, rewards, strict=True))

    def events(self, decisions: int, rewards: int, places: dict[Any, int]) -> Generator[Event, None, None]:
        """All but the first few of each, in the order in which they happened. Close it: an open query holds a lock."""
        made = self._db.execute(
            "SELECT id, 0, arm, NULL, x, available, 0 FROM decisions WHERE id > ? ORDER BY id", (decisions,)
        )
        arrived = self._db.execute(
            "SELECT last_decision, number, arm, reward, x, NULL, id FROM rewards JOIN decisions ON id = decision "
            "WHERE number > ? ORDER BY number",
            (rewards,),
        )
        with contextlib.closing(made), contextlib.closing(arrived):
            for _, _, arm, reward, x, available, id in heapq.merge(made, arrived):
                offered = None if available is None else set(json.loads(available))
                mask = None if offered is None else [name in offered for name in places]
                yield Event(places[arm], reward, None if x is None else json.loads(x), mask, id)

    def made(self, decisions: int, places: dict[Any, int], width: int | None) -> tuple[Any, Any]:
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
        query = "SELECT decision, reward, last_decision FROM rewards WHERE number > ? ORDER BY number"
        with contextlib.closing(self._db.execute(query, (rewards,))) as rows:
            return np.fromiter(itertools.chain.from_iterable(rows), float).reshape(-1, 3)

    def history(self) -> list[tuple[Any, ...]]:
        query = (
            "SELECT id, arm, probability, reward, exact, x, available, decisions.time, rewards.time "
            "FROM decisions LEFT JOIN rewards ON decision = id ORDER BY id"
        )
        return [
            (*row[:5], *(part and json.loads(part) for part in row[5:7]), *row[7:]) for row in self._db.execute(query)
        ]
