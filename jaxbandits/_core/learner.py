"""What policies and stopping rules have in common: a state that follows the rewards."""

import warnings
from typing import Any, ClassVar, Self

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .checks import depth_of_caller
from .derived import reset_outdated
from .mistakes import check_methods
from .task import Support, Task


class Learner(eqx.Module):
    """Every method is optional. A state is any pytree of arrays with fixed shapes."""

    # Whether `update` is given a dict of a row's outcomes, where it has them, in place of its reward. It is anyway if
    # the state holds the posterior of a model with outcomes.
    takes_outcomes: ClassVar[bool] = False
    # Whether `update` does nothing but show the row to the posteriors in the state, so that rows can go in together.
    _only_observes: ClassVar[bool] = False
    # The members that describe others, with those that each describes.
    _derived: ClassVar[dict[str, tuple[str, ...]]] = {"_only_observes": ("update",)}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        reset_outdated(cls, cls._derived)

    def __check_init__(self) -> None:
        for caution in check_methods(type(self)):
            warnings.warn(caution, stacklevel=depth_of_caller())

    def _optional(self, name: str) -> Any:
        """A user's field, property or constant, or None. Declaring it on a base would reorder a subclass's fields."""
        return getattr(self, name, None)

    def prepare(self, task: Task, horizon: int) -> Self:
        """A copy with whatever it works out on the host, such as a table, once the size of the problem is known."""
        return self

    def check(self, task: Task, rewards: Support | None) -> None:
        """Raise a `ValueError` for a problem that it cannot handle. It runs on the host, after `prepare`."""

    def keeps_history(self, task: Task) -> bool:
        """Whether the state stores every round. If so, `init` is given `task.max_rounds` to size it by.

        `identify` starts with a small bound, and pads the ends of those arrays with zeros for runs that pass it.
        """
        return False

    def diagnostics(self, state: Any) -> dict[str, Array]:
        """Named numbers about a finished run, which reach its result."""
        return {}

    def init(self, key: PRNGKeyArray, task: Task) -> Any:
        """The state at the start of a run."""
        return None

    def update(self, state: Any, arm: Int[Array, ""], x: Float[Array, "d"] | None, reward: Any) -> Any:
        """The state after a reward. `x` is the chosen action's row of features."""
        return state

    def refresh_due(self, state: Any, t: Int[Array, ""]) -> Bool[Array, ""] | bool:
        """Whether `refresh` runs after round t. Use only the clock: then the other rounds skip its cost."""
        return False

    def refresh(self, state: Any, key: PRNGKeyArray) -> Any:
        """Costly upkeep of the state, done for all runs at once."""
        return state
