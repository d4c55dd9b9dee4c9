"""`jaxbandits evaluate` and `jaxbandits replay`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxbandits as jb

from .._core.task import Support
from .loading import load_function, load_model
from .options import MODEL_HELP, Inference, Json, Seed, Settings, load_engine
from .output import print_json, print_table, quiet_stdout
from .policies import POLICY_HELP, build_policies
from .problem import Decimal, Encoding
from .tables import ArmColumn, DateOrder, Propensity, Sheet, TablePath, TimeColumn, by_arm, column, parse_propensity

RewardColumn = Annotated[str, column("The rewards.")]
Features = Annotated[str | None, Option(metavar="COLUMN,...", help="The columns of each row's context.")]


def evaluate(
    table: TablePath,
    target: Annotated[
        str, Option(help="uniform; one arm's name; ARM=CHANCE,...; or FILE.py:NAME for a function of the features.")
    ] = "uniform",
    arm: ArmColumn = "arm",
    reward: RewardColumn = "reward",
    propensity: Propensity = None,
    features: Features = None,
    time: TimeColumn = None,
    model: Annotated[str | None, Option(help=f"For the doubly robust estimate. {MODEL_HELP}")] = None,
    settings: Settings = None,
    inference: Inference = "auto",
    delta: Annotated[float, Option(help="The risk that the interval ever misses the value.")] = 0.05,
    seed: Seed = 0,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    json: Json = False,
) -> None:
    """Estimate what a fixed policy would have earned, from a log with propensities."""
    if model is None and settings:
        raise ValueError("--set is for a model; give --model.")
    with quiet_stdout(), warnings.catch_warnings():
        if not json:  # the report has them
            warnings.simplefilter("ignore", jb.ExperimentWarning)
        found = jb.evaluate(
            _target(target),
            table,
            arm=arm,
            reward=reward,
            propensity=parse_propensity(propensity),
            features=_columns(features),
            model=model and load_model(model, settings),
            inference=None if inference == "auto" else load_engine(inference),
            delta=delta,
            time=time,
            seed=seed,
            encoding=encoding or "utf-8-sig",
            decimal=decimal,
            date_order=date_order,
            sheet=sheet,
        )
    print_json(found.to_dict()) if json else print(found)


def _target(text: str) -> Any:
    if (file := text.rpartition(":")[0]).endswith(".py"):
        return load_function(Path(file), text.rpartition(":")[2], "target")
    return by_arm("--target", text, "uniform, an arm's name") if "=" in text else text


def _columns(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def replay(
    table: TablePath,
    policies: Annotated[list[str] | None, Option("--policy", help=POLICY_HELP)] = None,
    arm: ArmColumn = "arm",
    reward: RewardColumn = "reward",
    features: Features = None,
    time: TimeColumn = None,
    model: Annotated[str, Option(help=MODEL_HELP)] = "beta_bernoulli",
    settings: Settings = None,
    inference: Inference = "auto",
    level: Annotated[float, Option(help="Of the interval.")] = 0.95,
    runs: Annotated[int, Option(help="How many times each policy is played.")] = 32,
    seed: Seed = 0,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    json: Json = False,
) -> None:
    """Estimate what policies that learn would have earned, from a log whose arms were chosen uniformly at random."""
    options: dict[str, Any] = {"arm": arm, "reward": reward, "features": _columns(features), "time": time}
    options |= {"encoding": encoding or "utf-8-sig", "decimal": decimal, "date_order": date_order, "sheet": sheet}
    with quiet_stdout():
        specs, own = policies or ["thompson", "bayes-ucb"], load_model(model, settings)
        players, labels = build_policies(specs, own, None, Support(0, 1), load_engine(inference), None)
        found = {
            name: jb.replay(policy, table, level=level, num_runs=runs, seed=seed, **options)
            for name, policy in players.items()
        }
    if json:
        print_json({"policies": {name: own._asdict() for name, own in found.items()}})
        return
    rows = [[labels[name], *(f"{value:.4g}" for value in own[:3]), f"{own.rounds:,.0f}"] for name, own in found.items()]
    print_table(["Policy", "Mean reward", "Low", "High", "Rounds"], rows)
    logged = next(iter(found.values())).logged_value
    print(f"\nThe log's own mean is {logged:.4g}. The {100 * level:.10g}% intervals are asymptotic.")
