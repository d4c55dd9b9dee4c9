"""Write the reward model as a plain NumPyro function, and get the bandit."""

import importlib
from typing import TYPE_CHECKING, Any

from ._core import forks  # noqa: F401 (it must be watching before any fork)
from ._version import __version__

if TYPE_CHECKING:
    from . import bounds, envs, families, inference, models, planning, policies, questions, stopping, strategies
    from ._agent.agent import Agent, Decision, Verdict
    from ._analysis.analyze import analyze
    from ._analysis.design import Design
    from ._analysis.lift_report import LiftReport
    from ._analysis.planning import plan
    from ._analysis.report import Report, Reports
    from ._core.cautions import ExperimentWarning
    from ._core.task import Support, Task
    from ._offline.evaluate import Evaluation, evaluate
    from ._offline.replay import Replay, replay
    from ._programs.drifting import Drifting
    from ._programs.model import Model, ModelError
    from ._results.identification import Identification, Identifications
    from ._results.loading import load
    from ._results.predictive_plot import plot_predictive
    from ._results.regret import Comparison, Result
    from ._results.sweep import Sweep
    from ._studies.check import Check, check
    from ._studies.compare import compare
    from ._studies.identify import UnfinishedWarning, identify
    from ._studies.rollout import Rollout, rollout
    from ._studies.simulate import simulate
    from ._studies.sweep import sweep
    from ._studies.trace import Trace, trace
    from .envs.base import Env
    from .inference.explain import Explanation, explain
    from .inference.fit import fit
    from .inference.learnt_prior import fit_prior
    from .inference.posterior import Posterior
    from .policies.base import Policy
    from .stopping.base import StoppingRule
    from .strategies.strategy import Strategy

__all__ = [
    "Agent",
    "Check",
    "Comparison",
    "Decision",
    "Design",
    "Drifting",
    "Env",
    "Evaluation",
    "ExperimentWarning",
    "Explanation",
    "Identification",
    "Identifications",
    "LiftReport",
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
    "evaluate",
    "explain",
    "families",
    "fit",
    "fit_prior",
    "identify",
    "inference",
    "load",
    "models",
    "plan",
    "planning",
    "plot_predictive",
    "policies",
    "questions",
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
    "_programs.drifting": ("Drifting",),
    "_offline.evaluate": ("Evaluation", "evaluate"),
    "_core.task": ("Support", "Task"),
    "envs.base": ("Env",),
    "_agent.agent": ("Agent", "Decision", "Verdict"),
    "_analysis.analyze": ("analyze",),
    "_analysis.design": ("Design",),
    "_analysis.planning": ("plan",),
    "_offline.replay": ("Replay", "replay"),
    "_core.cautions": ("ExperimentWarning",),
    "_analysis.lift_report": ("LiftReport",),
    "_analysis.report": ("Report", "Reports"),
    "inference.explain": ("Explanation", "explain"),
    "inference.fit": ("fit",),
    "inference.learnt_prior": ("fit_prior",),
    "_results.predictive_plot": ("plot_predictive",),
    "inference.posterior": ("Posterior",),
    "policies.base": ("Policy",),
    "_studies.check": ("Check", "check"),
    "_studies.compare": ("compare",),
    "_results.identification": ("Identification", "Identifications"),
    "_studies.identify": ("UnfinishedWarning", "identify"),
    "_results.loading": ("load",),
    "_results.regret": ("Comparison", "Result"),
    "_studies.rollout": ("Rollout", "rollout"),
    "_studies.simulate": ("simulate",),
    "_studies.sweep": ("sweep",),
    "_results.sweep": ("Sweep",),
    "_studies.trace": ("Trace", "trace"),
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
