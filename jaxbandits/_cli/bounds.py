"""`jaxbandits bounds`."""

import math
from typing import Annotated, Any

from typer import Option

import jaxbandits as jb

from .._core.text import printable
from .loading import load_question
from .options import Json, QuestionSpec, parse_numbers
from .output import print_json, print_table
from .problem import (
    ArmsFrom,
    Decimal,
    Encoding,
    FamilyName,
    Means,
    Names,
    Problem,
    ProblemOptions,
    Sd,
    Successes,
    Trials,
)

_MOST_ARMS_SHOWN = 30
# Each bound's key in the JSON, its symbol and its meaning.
_MEANINGS = {
    "characteristic_time": ("T*", "The least pulls for each unit of log(1/delta)"),
    "characteristic_time_at_beta": ("T* at beta", "The same, where the best arm has a share of {beta:g}"),
    "best_arms_complexity": ("m-best bound", "A lower bound on the pulls for each unit of log(1/delta)"),
    "lucb_complexity": ("H*", "The complexity in the upper bound for KL-LUCB"),
    "kappa_b": ("kappa_B", "Pulls for each unit of log(1/error), with the best split of a fixed budget"),
    "kappa_c": ("kappa_C", "Pulls for each unit of log(1/delta), for the best sequential test"),
    "uniform_kappa_b": ("1/I^*", "kappa_B, with equal pulls"),
    "uniform_kappa_c": ("1/I_*", "kappa_C, with equal pulls"),
    "lai_robbins": ("Lai-Robbins", "The least regret for each unit of log T"),
}


def bounds(
    means: Means = None,
    family: FamilyName = None,
    sd: Sd = None,
    arms_from: ArmsFrom = None,
    successes: Successes = None,
    trials: Trials = None,
    names: Names = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    top: Annotated[int, Option(help="How many of the best arms are to be found.")] = 1,
    delta: Annotated[str, Option(metavar="D1,...", help="The risk of a wrong answer.")] = "0.1",
    beta: Annotated[float, Option(help="The best arm's share of the pulls, for T* under a top-two rule.")] = 0.5,
    json: Json = False,
    question: QuestionSpec = None,
) -> None:
    """Print a problem's lower bounds and complexities, and its optimal allocation."""
    if means is None and arms_from is None:
        raise ValueError("There are no arms; give --means or --arms-from.")
    problem = ProblemOptions.among(locals()).build()
    env = problem.env
    risks: Any = parse_numbers("--delta", delta)
    asked = load_question(question)
    needed = dict(zip(risks, jb.bounds.pulls_needed(env, risks, top, question=asked).tolist(), strict=True))
    found: dict[str, float] = {}
    shares: dict[str, Any] = {}
    if asked is not None:
        found["characteristic_time"], shares["weights"] = jb.bounds.characteristic_time(env, question=asked)
    elif top == 1:
        found["characteristic_time"], shares["weights"] = jb.bounds.characteristic_time(env)
        found["characteristic_time_at_beta"], shares["weights_at_beta"] = jb.bounds.characteristic_time(env, beta)
    if asked is None:
        found["best_arms_complexity"] = jb.bounds.best_arms_complexity(env, top)
        found["lucb_complexity"] = jb.bounds.lucb_complexity(env, top)
    if asked is None and problem.num_arms == 2:
        found["kappa_b"], found["kappa_c"], shares["budget_weights"], _ = jb.bounds.ab_complexity(env)
        found["uniform_kappa_b"], found["uniform_kappa_c"] = (1 / rate for rate in jb.bounds.uniform_exponents(env))
    found["lai_robbins"] = jb.bounds.lai_robbins(env)
    per_arm = {"lai_robbins_pulls": jb.bounds.lai_robbins_per_arm(env).pulls}
    wanted = printable(str(jb.questions.Best(top) if asked is None else asked))
    if json:
        pulls = {"pulls_needed": [{"delta": risk, "pulls": count} for risk, count in needed.items()]}
        lists = {name: weights.tolist() for name, weights in (shares | per_arm).items()}
        print_json(found | lists | pulls | {"top": top, "beta": beta, "question": wanted} | problem.facts())
        return
    print(f"{problem}\n")
    for name, value in found.items():
        symbol, meaning = _MEANINGS[name]
        print(f"{symbol:13}{value:>12{',.0f' if value >= 1e5 else ',.6g'}}   {meaning.format(beta=beta)}")
    print()
    for risk, count in needed.items():
        if math.isnan(count):
            print(f"T* is that of the claims, which ask for more than {wanted} needs, so it is no lower bound.")
            break
        print(f"At delta {risk:g}, any proven strategy needs at least {count:,.1f} pulls on average to find {wanted}.")
    if shares:
        _print_shares(problem, shares)


def _print_shares(problem: Problem, shares: dict[str, Any]) -> None:
    titles = {"weights": "w*", "weights_at_beta": "w* at beta", "budget_weights": "fixed budget"}
    arms = sorted((-shares["weights"]).argsort(kind="stable")[:_MOST_ARMS_SHOWN].tolist())
    print()
    print_table(
        ["share of the pulls", *(titles[name] for name in shares)],
        [[problem.describe_arm(arm, 40), *(f"{weights[arm]:.4f}" for weights in shares.values())] for arm in arms],
    )
    if len(arms) < problem.num_arms:
        print(f"and {problem.num_arms - len(arms):,} arms with smaller shares, which --json lists")
