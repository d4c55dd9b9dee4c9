"""Posteriors, and the engines that compute them."""

from typing import TYPE_CHECKING, Any

from .._core.cautions import ApproximationWarning
from .approximate.grid import Grid
from .approximate.importance import Importance
from .approximate.laplace import Laplace
from .approximate.nuts import NUTS
from .approximate.smc import SMC
from .auto import Auto
from .engine import Engine
from .exact import Exact
from .hierarchy import Quadrature

__all__ = [
    "NUTS",
    "SMC",
    "SVI",
    "ApproximationWarning",
    "Auto",
    "Engine",
    "Exact",
    "Grid",
    "Importance",
    "Laplace",
    "Quadrature",
]

if TYPE_CHECKING:
    from .approximate.svi import SVI
else:

    def __getattr__(name: str) -> Any:
        """`SVI` loads on first use, since it alone needs optax."""
        if name != "SVI":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .approximate.svi import SVI

        return SVI

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
