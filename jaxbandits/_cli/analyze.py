"""`jaxbandits analyze`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxbandits as jb

from .loading import load_model, model_file
from .options import MODEL_HELP, Inference, Json, Seed, Settings, load_engine
from .output import check_outputs, print_json, quiet_stdout, report_written
from .problem import FAMILIES, Decimal, Encoding
from .tables import ArmColumn, DateOrder, Propensity, Sheet, TablePath, TimeColumn, by_arm, column, parse_propensity

Delta = Annotated[float, Option(help="The risk of naming a wrong winner, or any winner of equal arms.")]
TestName = Annotated[
    str | None, Option(help="mixture, for the tests that give a lift; or one of them: tilts, bets or normal.")
]


def analyze(
    table: TablePath,
    arm: ArmColumn = "arm",
    reward: Annotated[str | None, column("With a row for each observation: its reward. [default: reward]")] = None,
    control: Annotated[str | None, Option(metavar="ARM", help="The arm with which each other is compared.")] = None,
    lower_is_better: Annotated[bool, Option("--lower-is-better", help="A smaller mean wins, as for churn.")] = False,
    margin: Annotated[float, Option(help="How much worse than the control a non-inferior arm may be.")] = 0.0,
    unit: Annotated[str | None, column("What was randomised, such as the user. Each one's rows are summed.")] = None,
    denominator: Annotated[str | None, column("For a ratio: its sum divides the reward's; or rows.")] = None,
    propensity: Propensity = None,
    period: Annotated[str | None, column("With no propensities: the split was constant within each.")] = None,
    test: TestName = None,
    time: TimeColumn = None,
    trials: Annotated[str | None, column("With rows of summaries, which add up: a row's observations.")] = None,
    successes: Annotated[str | None, column("Its successes, or their rate, as 10%.")] = None,
    mean: Annotated[str | None, column("Or its mean, with --sd.")] = None,
    sd: Annotated[str | None, column("Its sample sd.")] = None,
    total: Annotated[str | None, column("Or the sum of its rewards, with --squares.")] = None,
    squares: Annotated[str | None, column("The sum of their squares.")] = None,
    by: Annotated[str | None, column("Names the experiments, to analyse many at once.")] = None,
    delta: Delta = 0.05,
    expected_lift: Annotated[
        float | None, Option(help="The difference in means that was hoped for beforehand: 0.01 for 10% to 11%.")
    ] = None,
    split: Annotated[str | None, Option(metavar="ARM=SHARE,...", help="The chances of assignment, or equal.")] = None,
    family: Annotated[str | None, Option(help=f"What the rewards are known to follow: {', '.join(FAMILIES)}.")] = None,
    noise_sd: Annotated[float | None, Option(help="The known sd of gaussian rewards.")] = None,
    model: Annotated[str | None, Option(help=f"For the Bayesian summary. {MODEL_HELP}")] = None,
    settings: Settings = None,
    inference: Inference = "auto",
    seed: Seed = 0,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    plot: Annotated[Path | None, Option(help="Write the lift or the evidence over time: .png, .pdf or .svg.")] = None,
    json: Json = False,
) -> None:
    """Say whether an experiment has a winner yet, and how large the lift is, however often one looks."""
    check_outputs([table, model_file(model)], None, plot=plot)
    if plot is not None and ((trials is not None and time is None and period is None) or by is not None):
        raise ValueError("--plot is for one experiment with a row for each observation, or with --time; leave it out.")
    if model is None and settings:
        raise ValueError("--set is for a model; give --model.")
    columns: dict[str, Any] = {"arm": arm, "reward": reward, "time": time, "by": by, "trials": trials}
    columns |= {"successes": successes, "mean": mean, "sd": sd, "total": total, "squares": squares}
    columns |= {"unit": unit, "denominator": denominator, "period": period}
    with quiet_stdout(), warnings.catch_warnings():
        if by is None and not json:  # the report has them
            warnings.simplefilter("ignore", jb.ExperimentWarning)
        found = jb.analyze(
            table,
            **columns,
            delta=delta,
            family=_family(family, noise_sd),
            expected_lift=expected_lift,
            split=split and _split(split),
            model=model and load_model(model, settings),
            inference=None if inference == "auto" else load_engine(inference),
            seed=seed,
            encoding=encoding or "utf-8-sig",
            decimal=decimal,
            date_order=date_order,
            sheet=sheet,
            control=control,
            lower_is_better=lower_is_better,
            margin=margin,
            propensity=parse_propensity(propensity),
            test=test,
        )
    if not json:
        print(found)
    else:
        print_json(found.to_dict() if by is None else {"experiments": {name: found[name].to_dict() for name in found}})
    if plot is not None:
        found.plot(plot)
    report_written(plot)


def _family(name: str | None, sd: float | None) -> Any:
    """None for Gaussian rewards of unknown sd, of which nothing is assumed."""
    from .._sequential import divergences  # those of jb.families would load JAX

    name = (name or "gaussian").lower()
    if name not in FAMILIES:
        raise ValueError(f"There is no family {name!r}; choose one of {', '.join(FAMILIES)}.")
    if name == "gaussian":
        return None if sd is None else divergences.Gaussian(divergences.checked_sd(sd))
    if sd is not None:
        raise ValueError(f"--noise-sd does not go with {name} rewards; leave one of them out.")
    return getattr(divergences, name.title())()


def _split(text: str) -> Any:
    if text.strip().lower() == "equal":
        return "equal"
    return by_arm("--split", text, "equal")
