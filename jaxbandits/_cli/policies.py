"""From `--policy` to a policy."""

from typing import Any

import jaxbandits as jb

from .._core.task import Support
from .options import parse_choice
from .problem import Problem

# Each policy's name in a plot, its class, what it is built on, and the options that it takes.
_POLICIES = {
    "thompson": ("Thompson Sampling", "ThompsonSampling", "posterior", ()),
    "bayes-ucb": ("Bayes-UCB", "BayesUCB", "posterior", ("c", "delta")),
    "ids": ("IDS", "InformationDirected", "posterior", ("information", "num_samples")),
    "greedy": ("Greedy", "Greedy", "posterior", ()),
    "bayes-optimal": ("Bayes-optimal", "BayesOptimal", "model", ("discount", "max_gib")),
    "gittins": ("Gittins", "Gittins", "model", ("discount",)),
    "fh-gittins": ("FH-Gittins", "FiniteHorizonGittins", "model", ()),
    "jeffreys": ("Thompson, Jeffreys' prior", "JeffreysThompson", "family", ()),
    "kl-ucb": ("KL-UCB", "KLUCB", "family", ("c", "form")),
    "imed": ("IMED", "IMED", "family", ()),
    "ucb1": ("UCB1", "UCB1", None, ("scale",)),
    "moss": ("MOSS", "MOSS", None, ("scale", "known_horizon")),
    "linucb": ("LinUCB", "LinUCB", None, ("alpha", "ridge", "per_arm")),
    "epsilon-greedy": ("ε-greedy", "EpsilonGreedy", None, ("epsilon",)),
    "explore-then-commit": ("Explore-then-commit", "ExploreThenCommit", None, ("pulls_per_arm",)),
    "uniform": ("Uniform", "Uniform", None, ()),
}
POLICY_HELP = (
    f"{', '.join(_POLICIES)}. Options follow a colon, as in bayes-ucb:c=5 or kl-ucb:form=plus. Repeatable. "
    "[default: thompson and bayes-ucb]"
)


def build_policies(
    specs: list[str], problem: Problem, engine: Any, discount: float | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """The policies and their labels, by the names that the user gave."""
    policies: dict[str, Any] = {}
    labels: dict[str, str] = {}
    for spec in specs:
        kind, options = parse_choice("--policy", spec, {kind: row[-1] for kind, row in _POLICIES.items()}, "policy")
        (name, class_name, basis, takes), rest = _POLICIES[kind], spec.partition(":")[2]
        label = name + (f" ({rest.replace('=', ' = ')})" if rest else "")
        if label in labels.values():
            raise ValueError(f"--policy {spec} is given twice; name each policy once.")
        if "delta" in options:
            options["log_tail"] = jb.policies.LinearTail(options.pop("delta"))
        if "discount" in takes and discount is not None:
            options.setdefault("discount", discount)
        if "pulls_per_arm" in takes and not options:
            raise ValueError(f"{kind} needs to know how long to explore; write {kind}:pulls_per_arm=100, say.")
        if basis == "family":
            options["family"] = _family(kind, problem.env)
        elif basis is not None:
            options |= {"model": problem.model} | ({"inference": engine} if basis == "posterior" else {})
        if basis == "model" and type(engine).__name__ not in ("Auto", "Exact"):
            raise ValueError(f"{kind} needs the exact posterior; leave --inference out.")
        policies[spec], labels[spec] = getattr(jb.policies, class_name)(**options), label
    return policies, labels


def _family(kind: str, env: "jb.Env") -> Any:
    """The arms' own; or the Bernoulli one, which serves any rewards from 0 to 1."""
    family, rewards = env.family(), env.support()
    if family is None and (rewards is None or not Support(0, 1).covers(rewards).all()):
        raise ValueError(f"{kind} needs arms of a known family, or rewards from 0 to 1; use thompson or ucb1.")
    return jb.families.Bernoulli() if family is None else family
