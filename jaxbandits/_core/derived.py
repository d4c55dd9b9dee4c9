"""A method that describes other methods is not inherited by a user's subclass that overrides those.

Thompson Sampling's `probabilities`, for one, says how often its `scores` favour each arm. It would be wrong for a
subclass with other scores, which therefore gets the base class's general answer, unless it gives its own.
"""

from collections.abc import Mapping, Sequence

from .mistakes import is_ours


def is_outdated(kind: type, name: str, sources: Sequence[str]) -> bool:
    """Whether a user's class has overridden one of the sources since `name` was written."""
    place, writer = next((place, base) for place, base in enumerate(kind.__mro__) if name in vars(base))
    described = next((vars(base)[sources[0]] for base in writer.__mro__ if sources[0] in vars(base)), None)
    if not is_ours(writer) and (described is None or getattr(described, "__isabstractmethod__", False)):
        return False  # a user's base class or mixin, which speaks for the classes that complete it
    return any(source in vars(base) for base in kind.__mro__[:place] if not is_ours(base) for source in sources)


def reset_outdated(kind: type, sources: Mapping[str, Sequence[str]]) -> None:
    """Give a new class the library's default for each of these members that it has outdated."""
    for name in [name for name in sources if is_outdated(kind, name, sources[name])]:
        defaults = (vars(base)[name] for base in reversed(kind.__mro__) if is_ours(base) and name in vars(base))
        setattr(kind, name, next(defaults))
