"""Opening a saved result of any kind."""

import os
from typing import Any

from .identification import Identification, Identifications
from .results import Comparison, Result
from .storage import read_results


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote, in this or any earlier release: a `Result`, an `Identification`, or several."""
    try:
        kind, keys, entries = read_results(path)
        several = {"comparison": Comparison, "identifications": Identifications, "regret": None, "identification": None}
        one = Result if kind in ("regret", "comparison") else Identification
        results: Any = {key: one(**entry) for key, entry in zip(keys, entries, strict=True)}
        return results[keys[0]] if (holder := several[kind]) is None else holder(results)
    except (KeyError, TypeError, IndexError) as error:
        raise ValueError(f"{path} is an incomplete result file ({error!r}); save the result again.") from None
