"""Write the reward model as a plain NumPyro function, and get the bandit."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _forks  # noqa: F401 (it must be watching before any fork)
from ._version import __version__

if TYPE_CHECKING:
    from . import bounds, envs, families, inference, models, planning, policies, stopping, strategies
    from ._programs.model import Model, ModelError
    from ._task import Support, Task
    from .envs.base import Env
    from .experiments.agent import Agent, Decision, Verdict
    from .experiments.analyze import analyze
    from .experiments.design import Design, plan
    from .experiments.replay import Replay, replay
    from .experiments.report import ExperimentWarning, Report, Reports
    from .inference.explain import Explanation, explain
    from .inference.fit import fit
    from .inference.posterior import Posterior
    from .policies.base import Policy
    from .simulation.check import Check, check
    from .simulation.compare import compare
    from .simulation.identification import Identification, Identifications
    from .simulation.identify import UnfinishedWarning, identify
    from .simulation.loading import load
    from .simulation.results import Comparison, Result
    from .simulation.rollout import Rollout, rollout
    from .simulation.simulate import simulate
    from .simulation.sweep import sweep
    from .simulation.sweep_results import Sweep
    from .simulation.trace import Trace, trace
    from .stopping.base import StoppingRule
    from .strategies.strategy import Strategy

__all__ = [
    "Agent",
    "Check",
    "Comparison",
    "Decision",
    "Design",
    "Env",
    "ExperimentWarning",
    "Explanation",
    "Identification",
    "Identifications",
    "Model",
    "ModelError",
    "Policy",
    "Posterior",
    "Replay",
    "Report",
    "Reports",
    "Result",
    "Rollout",
    "StoppingRule",
    "Strategy",
    "Support",
    "Sweep",
    "Task",
    "Trace",
    "UnfinishedWarning",
    "Verdict",
    "__version__",
    "analyze",
    "bounds",
    "check",
    "compare",
    "envs",
    "explain",
    "families",
    "fit",
    "identify",
    "inference",
    "load",
    "models",
    "plan",
    "planning",
    "policies",
    "replay",
    "rollout",
    "simulate",
    "stopping",
    "strategies",
    "sweep",
    "trace",
]

# Names load on first use, so that the command line's help does not wait for JAX.
_HOMES = {
    "_programs.model": ("Model", "ModelError"),
    "_task": ("Support", "Task"),
    "envs.base": ("Env",),
    "experiments.agent": ("Agent", "Decision", "Verdict"),
    "experiments.analyze": ("analyze",),
    "experiments.design": ("Design", "plan"),
    "experiments.replay": ("Replay", "replay"),
    "experiments.report": ("ExperimentWarning", "Report", "Reports"),
    "inference.explain": ("Explanation", "explain"),
    "inference.fit": ("fit",),
    "inference.posterior": ("Posterior",),
    "policies.base": ("Policy",),
    "simulation.check": ("Check", "check"),
    "simulation.compare": ("compare",),
    "simulation.identification": ("Identification", "Identifications"),
    "simulation.identify": ("UnfinishedWarning", "identify"),
    "simulation.loading": ("load",),
    "simulation.results": ("Comparison", "Result"),
    "simulation.rollout": ("Rollout", "rollout"),
    "simulation.simulate": ("simulate",),
    "simulation.sweep": ("sweep",),
    "simulation.sweep_results": ("Sweep",),
    "simulation.trace": ("Trace", "trace"),
    "stopping.base": ("StoppingRule",),
    "strategies.strategy": ("Strategy",),
}

if not TYPE_CHECKING:  # a type checker would take every misspelt name for one of these

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f".{home}", __name__), name)
        return importlib.import_module(f".{name}", __name__)


def __dir__() -> list[str]:
    return __all__
