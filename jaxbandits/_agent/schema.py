"""The tables of an agent's file, and the statements that bring an older file up to date."""

FORMAT_VERSION = 3
APPLICATION_ID = 0x4A424147  # "JBAG"
_REWARDS = (
    "(number INTEGER PRIMARY KEY, decision INTEGER NOT NULL UNIQUE REFERENCES decisions, reward REAL, "
    "last_decision INTEGER NOT NULL, time REAL NOT NULL, outcomes TEXT)"
)
_CHANGES = (
    "CREATE TABLE changes (number INTEGER PRIMARY KEY, arm NOT NULL, active INTEGER NOT NULL, "
    "last_decision INTEGER NOT NULL, time REAL NOT NULL)",
    "CREATE TABLE expired (decision INTEGER PRIMARY KEY REFERENCES decisions)",
)
SCHEMA = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE decisions (id INTEGER PRIMARY KEY, arm NOT NULL, probability REAL, exact INTEGER, x TEXT, "
    "available TEXT, time REAL NOT NULL, probabilities TEXT)",
    f"CREATE TABLE rewards {_REWARDS}",
    *_CHANGES,
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
# From each version to the next. SQLite cannot drop a NOT NULL, so the rewards are copied.
MIGRATIONS = {
    1: (
        "ALTER TABLE decisions ADD COLUMN probabilities TEXT",
        "CREATE TEMP TABLE earlier AS SELECT * FROM rewards",
        "DROP TABLE rewards",
        f"CREATE TABLE rewards {_REWARDS}",
        "INSERT INTO rewards SELECT number, decision, reward, last_decision, time, NULL FROM earlier",
        "DROP TABLE earlier",
    ),
    2: _CHANGES,
}
