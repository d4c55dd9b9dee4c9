"""Giving a new agent the rows of a log."""

from collections.abc import Sequence

import numpy as np

from .._tables.log import read_observations
from .._tables.tables import Table
from .follower import Unlearnable
from .inputs import MAX_NUMBER, features_of
from .replica import Replica


def learn_log(
    replica: Replica, source: Table, arm: str, reward: str, features: Sequence[str] | None, decimal: str | None
) -> None:
    """Store and learn every row, or none."""
    log, by_text = read_observations(source, arm, reward, None, decimal), {str(name): name for name in replica.arms}
    xs = features_of(source.numbers(features, decimal), len(replica.arms), 1) if features else None
    places = np.array([replica.places.get(by_text.get(name), -1) for name in log.names])[log.arm]

    def record() -> None:
        if replica.store.counts()[0]:
            raise ValueError("The agent has a history already, so a log could count twice; warm-start only a new one.")
        if not replica.has_width(width := len(features) if features else None):
            replica.open(width, None, len(places))
        follower = replica.caught_up()
        bad = (places < 0) | (np.abs(log.reward) > MAX_NUMBER) | ~follower.allowed.holds(places, log.reward)
        if bad[row := int(bad.argmax())]:
            if places[row] < 0:
                raise source.error(row, f"{log.names[log.arm[row]]!r} is none of the agent's arms; correct the row")
            follower.allowed.check(places[row], log.reward[row], f"{source.source}, {source.place(row)}: the reward")
            raise source.error(row, "the reward is too large; correct the row")
        rows = replica.by_name(xs, tuple(map(str, features))).tolist() if features else None
        replica.store.add_log([replica.arms[place] for place in places.tolist()], log.reward.tolist(), rows)
        try:
            follower.catch_up(replica.store, refuse=True)
        except Unlearnable as error:
            raise source.error(error.id - 1, f"the reward is {log.reward[error.id - 1]:g}, {error}") from None
        replica.notices.tell(follower)

    replica.transact(record)
