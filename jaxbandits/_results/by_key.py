"""A mapping of results."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

R = TypeVar("R")


class ByKey(Mapping[Any, R]):
    """Several results."""

    def __init__(self, results: Mapping[Any, R]) -> None:
        self._by_key = dict(results)

    def __getitem__(self, key: Any) -> R:
        return self._by_key[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._by_key)

    def __len__(self) -> int:
        return len(self._by_key)
