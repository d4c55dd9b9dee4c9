"""Showing users' text as text."""

import unicodedata
from typing import Any

# Controls, format characters such as those that reverse a line, surrogates, and line and paragraph separators.
_UNPRINTABLE = ("Cc", "Cf", "Cs", "Zl", "Zp")


def printable(text: str) -> str:
    """The text with invisible characters spelled out, so that it cannot steer a terminal or garble a line."""
    return "".join(repr(char)[1:-1] if unicodedata.category(char) in _UNPRINTABLE else char for char in text)


def refusal(message: str) -> ValueError:
    """An error that quotes a user's text."""
    return ValueError(printable(message))


def sorted_codes(values: Any) -> tuple[list[Any], Any]:
    """The distinct values, in order, and each value's place among them, or -1 if it is missing. "2" is before "10"."""
    import numpy as np
    import pandas as pd

    codes, distinct = pd.factorize(pd.Series(values, dtype=object), sort=True)
    names = distinct.tolist()
    if not all(isinstance(name, str) and name.isdecimal() for name in names):
        return names, codes
    order = sorted(range(len(names)), key=lambda i: int(names[i]))
    return [names[i] for i in order], np.r_[np.argsort(order), -1].astype(int)[codes]
