"""Posteriors, and the engines that compute them."""

from .._core.cautions import ApproximationWarning
from .approximate.grid import Grid
from .approximate.laplace import Laplace
from .approximate.nuts import NUTS
from .approximate.smc import SMC
from .approximate.svi import SVI
from .auto import Auto
from .engine import Engine
from .exact import Exact

__all__ = ["NUTS", "SMC", "SVI", "ApproximationWarning", "Auto", "Engine", "Exact", "Grid", "Laplace"]
