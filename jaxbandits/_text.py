"""Showing users' text as text."""

import unicodedata


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot steer a terminal or break a line."""
    return "".join(repr(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text)
