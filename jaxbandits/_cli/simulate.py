"""`jaxbandits simulate`."""

import enum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxbandits as jb

from .._text import printable
from .options import ChunkSize, Inference, Json, Out, Progress, Seed, Settings, check_outputs, load_engine, parse_choice
from .output import print_json, print_table, quiet_stdout, report_written, to_precision
from .problem import (
    Arms,
    ArmsFrom,
    Decimal,
    Encoding,
    FamilyName,
    Means,
    ModelName,
    Problem,
    ProblemOptions,
    Sd,
    Successes,
    Trials,
)

# Each policy's name in a plot, and the options that it takes.
_POLICIES = {
    "thompson": ("Thompson Sampling", ()),
    "bayes-ucb": ("Bayes-UCB", ("c", "delta")),
    "uniform": ("Uniform", ()),
}
_POLICY_HELP = (
    "thompson, bayes-ucb, bayes-ucb:c=5, bayes-ucb:delta=0.05 (the linear schedule) or uniform. Repeatable. "
    "[default: thompson and bayes-ucb]"
)


class Band(enum.StrEnum):
    interval = "interval"
    quantiles = "quantiles"
    none = "none"


def simulate(
    means: Means = None,
    family: FamilyName = None,
    sd: Sd = None,
    arms_from: ArmsFrom = None,
    successes: Successes = None,
    trials: Trials = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    model: ModelName = None,
    settings: Settings = None,
    inference: Inference = "auto",
    arms: Arms = None,
    features: Annotated[
        int | None,
        Option(
            "--features",
            "--num-features",
            help="Give each drawn arm this many fresh normal features a round. [default: 5]",
        ),
    ] = None,
    policy: Annotated[list[str] | None, Option(help=_POLICY_HELP)] = None,
    horizon: Annotated[float, Option(metavar="INTEGER", help="Rounds in a run.")] = 1000,
    runs: Annotated[float, Option(metavar="INTEGER", help="Runs of each policy.")] = 1000,
    seed: Seed = 0,
    chunk_size: ChunkSize = None,
    plot: Annotated[Path | None, Option(help="Write a regret plot: .png, .pdf or .svg.")] = None,
    log_time: Annotated[bool, Option("--log-time", help="Plot the rounds on a log scale.")] = False,
    band: Annotated[Band, Option(help="Shade the mean's 95% interval, or the middle 90% of runs.")] = Band.interval,
    out: Out = None,
    progress: Progress = None,
    json: Json = False,
) -> None:
    """Compare policies' regret over many runs."""
    check_outputs(plot, out, arms_from, model)
    with quiet_stdout():
        problem = ProblemOptions.among(locals()).build()
        engine = load_engine(inference)
        policies, labels = _policies(policy or ["thompson", "bayes-ucb"], problem, engine)
        sizes: dict[str, Any] = {"horizon": horizon, "num_runs": runs, "chunk_size": chunk_size}
        found = jb.compare(problem.env, policies, seed=seed, progress=progress, **sizes)
    try:
        _report(found, problem, engine, seed, json)
    finally:  # a closed pipe must not cost the files
        if out is not None:
            found.save(out)
        if plot is not None:
            shading: Any = None if band is Band.none else band.value
            jb.Comparison({labels[name]: found[name] for name in found}).plot(plot, log_time=log_time, band=shading)
    report_written(out, plot)


def _policies(specs: list[str], problem: Problem, engine: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """The policies and their labels, by the names that the user gave."""
    policies: dict[str, Any] = {}
    labels: dict[str, str] = {}
    for spec in specs:
        kind, options = parse_choice("--policy", spec, {kind: own for kind, (_, own) in _POLICIES.items()}, "policy")
        rest = spec.partition(":")[2]
        label = _POLICIES[kind][0] + (f" ({rest.replace('=', ' = ')})" if rest else "")
        if label in labels.values():
            raise ValueError(f"--policy {spec} is given twice; name each policy once.")
        labels[spec] = label
        if kind == "bayes-ucb":
            log_tail = jb.policies.LinearTail(options.pop("delta")) if "delta" in options else None
            policies[spec] = jb.policies.BayesUCB(problem.model, inference=engine, log_tail=log_tail, **options)
        else:
            policies[spec] = (
                jb.policies.ThompsonSampling(problem.model, engine) if kind == "thompson" else jb.policies.Uniform()
            )
    return policies, labels


def _report(found: "jb.Comparison", problem: Problem, engine: Any, seed: int, json: bool) -> None:
    from ..inference.diagnostics import troubled_runs
    from ..inference.fit import engine_name

    used = engine_name(problem.model, engine, problem.num_arms, problem.num_features)
    summary: Any = found.summary().to_dict("index")
    differences: Any = found.differences().to_dict("records")
    first = next(iter(summary.values()))
    num_runs, horizon = first["num_runs"], first["horizon"]
    if json:
        for name, row in summary.items():
            row["troubled_runs"] = troubled_runs(found[name].diagnostics)
        study = {
            "engine": used.lower(),
            "horizon": horizon,
            "num_runs": num_runs,
            "seed": seed,
            "model": problem.model.name,
        }
        print_json({"policies": summary, "differences": differences} | study | problem.facts())
        return

    def cells(row: dict[str, float], mean: str) -> list[str]:
        value, stderr, low, high = (to_precision(row[name], row["stderr"]) for name in (mean, "stderr", "low", "high"))
        return [value, stderr, f"{low} to {high}" if num_runs > 1 else "n/a"]

    def spread(row: dict[str, float]) -> str:
        return " to ".join(to_precision(row[name], row["stderr"] * num_runs**0.5) for name in ("q05", "q95"))

    print(printable(f"{problem}; model {problem.model.name}; {used} engine"))
    print(f"{num_runs:,} run{'s' * (num_runs > 1)} of {horizon:,} rounds, seed {seed}\n")
    print_table(
        ["policy", "regret", "stderr", "95% interval", "middle 90% of runs"],
        [[name, *cells(row, "regret"), spread(row)] for name, row in summary.items()],
    )
    if differences:
        print()
        print_table(
            ["paired", "difference", "stderr", "95% interval"],
            [[f"{row['policy']} - {row['baseline']}", *cells(row, "difference")] for row in differences],
        )
