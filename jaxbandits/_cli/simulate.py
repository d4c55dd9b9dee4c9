"""`jaxbandits simulate`."""

import enum
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxbandits as jb

from .._core.text import printable
from .options import (
    BatchSize,
    ChunkSize,
    Delay,
    Devices,
    Inference,
    Json,
    Out,
    Progress,
    Resume,
    Seed,
    Settings,
    delayed,
    load_engine,
    parse_devices,
)
from .output import check_outputs, print_json, print_table, quiet_stdout, report_written, to_precision
from .policies import POLICY_HELP, build_policies
from .problem import (
    ArmColumn,
    Arms,
    ArmsFrom,
    Classify,
    Decimal,
    Encoding,
    FamilyName,
    Label,
    Means,
    ModelName,
    NoHeader,
    Payoffs,
    Problem,
    ProblemOptions,
    Resample,
    RewardColumn,
    Sd,
    Successes,
    Trials,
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
    resample: Resample = None,
    arm: ArmColumn = None,
    reward: RewardColumn = None,
    classify: Classify = None,
    label: Label = None,
    no_header: NoHeader = None,
    payoffs: Payoffs = None,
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
    policy: Annotated[list[str] | None, Option(help=POLICY_HELP)] = None,
    horizon: Annotated[float, Option(metavar="INTEGER", help="Rounds in a run.")] = 1000,
    runs: Annotated[float, Option(metavar="INTEGER", help="Runs of each policy.")] = 1000,
    delay: Delay = 0,
    batch_size: BatchSize = 1,
    discount: Annotated[float | None, Option(help="Discount the regret of each round by this factor.")] = None,
    seed: Seed = 0,
    chunk_size: ChunkSize = None,
    devices: Devices = None,
    resume: Resume = None,
    plot: Annotated[Path | None, Option(help="Write a regret plot: .png, .pdf or .svg.")] = None,
    log_time: Annotated[bool, Option("--log-time", help="Plot the rounds on a log scale.")] = False,
    band: Annotated[Band, Option(help="Shade the mean's 95% interval, or the middle 90% of runs.")] = Band.interval,
    bound: Annotated[bool, Option("--bound", help="Draw the asymptotic lower bound on the plot.")] = False,
    trace: Annotated[Path | None, Option(help="Write a picture of the first run: intervals, indices, pulls.")] = None,
    out: Out = None,
    progress: Progress = None,
    json: Json = False,
) -> None:
    """Compare policies' regret over many runs."""
    options = ProblemOptions.among(locals())
    check_outputs(options.files(), out, plot=plot, trace=trace)
    with quiet_stdout():
        problem = options.build()
        env = delayed(problem.env, delay, batch_size)
        if bound:
            _check_bound(env, plot, discount)
        engine = load_engine(inference)
        policies, labels = build_policies(
            policy or ["thompson", "bayes-ucb"], problem.model, env.family(), env.support(), engine, discount
        )
        sizes: dict[str, Any] = {"horizon": horizon, "num_runs": runs, "chunk_size": chunk_size}
        sizes |= {"devices": parse_devices(devices), "resume": resume}
        found = jb.compare(env, policies, seed=seed, discount=discount, progress=progress, **sizes)
    try:
        study = {"seed": seed, "delay": delay, "batch_size": batch_size, "discount": discount or 1.0}
        modelled = any(isinstance(own, jb.policies.BayesianPolicy) for own in policies.values())
        _report(found, problem, engine if modelled else None, study, json)
    finally:  # a closed pipe must not cost the files
        if out is not None:
            found.save(out)
        if plot is not None:
            shading: Any = None if band is Band.none else band.value
            labelled = jb.Comparison({labels[name]: found[name] for name in found})
            labelled.plot(plot, log_time=log_time, band=shading, bound=env if bound else None)
    if trace is not None:
        from .._results.trace_plot import plot_traces

        with quiet_stdout():
            traces = {name: jb.trace(env, own, horizon=int(horizon), seed=seed) for name, own in policies.items()}
        plot_traces([replace(own, name=labels[name]) for name, own in traces.items()], trace, problem.names, log_time)
    report_written(out, plot, trace)


def _check_bound(env: "jb.Env", plot: Path | None, discount: float | None) -> None:
    from ..bounds.regret import asymptote

    if plot is None or discount not in (None, 1):
        raise ValueError("--bound is drawn on a plot of regret with no discount; give --plot, and no --discount.")
    asymptote(env)


def _report(found: "jb.Comparison", problem: Problem, engine: Any, study: dict[str, Any], json: bool) -> None:
    from ..inference.diagnostics import troubled_runs
    from ..inference.fit import engine_name

    used = engine and engine_name(problem.model, engine, problem.num_arms, problem.num_features)
    model = problem.model.name if used or isinstance(problem.env, jb.envs.FromModel) else None
    summary, differences = found._summary(), found._differences()
    first = next(iter(summary.values()))
    num_runs, horizon = first["num_runs"], first["horizon"]
    if json:
        for name, row in summary.items():
            row["troubled_runs"] = troubled_runs(found[name].diagnostics)
        study = study | {
            "engine": used and used.lower(),
            "horizon": horizon,
            "num_runs": num_runs,
            "model": model,
        }
        print_json({"policies": summary, "differences": differences} | study | problem.facts())
        return

    def cells(row: dict[str, float], mean: str) -> list[str]:
        value, stderr, low, high = (to_precision(row[name], row["stderr"]) for name in (mean, "stderr", "low", "high"))
        return [value, stderr, f"{low} to {high}" if num_runs > 1 else "n/a"]

    def spread(row: dict[str, float]) -> str:
        return " to ".join(to_precision(row[name], row["stderr"] * num_runs**0.5) for name in ("q05", "q95"))

    usual = {"delay": 0, "batch_size": 1, "discount": 1}
    unusual = [f"{name.replace('_', ' ')} {value}" for name, value in study.items() if value != usual.get(name)]
    print(printable("; ".join(filter(None, [str(problem), model and f"model {model}", used and f"{used} engine"]))))
    print(f"{num_runs:,} run{'s' * (num_runs > 1)} of {horizon:,} rounds, {', '.join(unusual)}\n")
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
