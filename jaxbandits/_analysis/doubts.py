"""What the checks of an experiment find."""

from typing import NamedTuple


class Doubt(NamedTuple):
    """A sign that a report may mislead.

    Attributes:
        warning: The sign and its remedy.
        voids: Why the guarantee no longer holds, or None if it does.
    """

    warning: str
    voids: str | None = None
