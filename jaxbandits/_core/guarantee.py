"""What is promised of an answer."""

from typing import Literal, NamedTuple

Kind = Literal["proven", "asymptotic", "bayesian", "heuristic"]


class Guarantee(NamedTuple):
    """What is known of a stopping rule's error.

    Attributes:
        kind: "proven" for an error of at most delta on every problem of the family, "asymptotic" where that holds
            only as delta goes to 0, "bayesian" where it holds on average over a prior, or "heuristic".
        note: One sentence that says what is promised, or why nothing is.
    """

    kind: Kind
    note: str
