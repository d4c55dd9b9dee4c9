"""A method that describes other methods is not inherited by a user's subclass that overrides those.

Thompson Sampling's `probabilities`, for one, says how often its `scores` favour each arm. It would be wrong for a
subclass with other scores, which therefore gets the base class's general answer, unless it gives its own.
"""

import functools
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .mistakes import is_ours


def is_outdated(kind: type, name: str, sources: Sequence[str]) -> bool:
    """Whether a user's class has overridden one of the sources since `name` was written."""
    place, writer = next((place, base) for place, base in enumerate(kind.__mro__) if name in vars(base))
    described = next((vars(base)[sources[0]] for base in writer.__mro__ if sources[0] in vars(base)), None)
    later = [base for base in kind.__mro__[:place] if not is_ours(base)]
    if not is_ours(writer) and (described is None or getattr(described, "__isabstractmethod__", False)):
        # A user's base class or mixin speaks for the class that first completes it.
        later = later[: max((i for i, base in enumerate(later) if sources[0] in vars(base)), default=0)]
    return any(source in vars(base) for base in later for source in sources)


def reset_outdated(kind: type, sources: Mapping[str, Sequence[str]]) -> None:
    """Give a new class the library's default for each of these members that it has outdated."""
    for name in [name for name in sources if is_outdated(kind, name, sources[name])]:
        default = next(vars(base)[name] for base in reversed(kind.__mro__) if is_ours(base) and name in vars(base))
        inherited = inspect.getattr_static(kind, name)
        setattr(kind, name, _for_outsiders(default, inherited) if inspect.isfunction(inherited) else default)


def _for_outsiders(default: Callable[..., Any], inherited: Callable[..., Any]) -> Callable[..., Any]:
    """The object's own methods still get the inherited answer, since its new scores may be built on that."""

    @functools.wraps(default)
    def either(instance: Any, *args: Any, **keywords: Any) -> Any:
        callers = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        within = any(frame.f_locals.get("self") is instance for frame in callers)
        return (inherited if within else default)(instance, *args, **keywords)

    return either
