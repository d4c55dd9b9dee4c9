"""Posteriors, and the engines that compute them."""

from .auto import Auto
from .engine import Engine
from .exact import Exact

__all__ = ["Auto", "Engine", "Exact"]
