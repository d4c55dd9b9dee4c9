"""`jaxbandits simulate`."""

import enum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import jaxbandits as jb

from .._text import printable
from .options import ENGINES, MODEL_HELP, Json, Settings, check_output, load_engine, parse_assignments
from .output import print_json, print_table, quiet_stdout, to_precision
from .problem import FAMILIES, Problem, ProblemOptions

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
_PLOT_FORMATS = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff")


class Band(enum.StrEnum):
    interval = "interval"
    quantiles = "quantiles"
    none = "none"


def simulate(
    means: Annotated[str | None, Option(metavar="M1,M2,...", help="The arms' means.")] = None,
    family: Annotated[
        str | None, Option(help=f"Of --means: {', '.join(FAMILIES)}. [default: the model's, or bernoulli]")
    ] = None,
    sd: Annotated[str | None, Option(help="Of Gaussian arms: one number, or one an arm. [default: 1]")] = None,
    arms_from: Annotated[Path | None, Option(help="A table of counts, with a row for each Bernoulli arm.")] = None,
    successes: Annotated[
        list[str] | None, Option(metavar="COLUMN,...", help="Its columns that add up to successes. Repeatable.")
    ] = None,
    trials: Annotated[str | None, Option(metavar="COLUMN", help="Its column of trials.")] = None,
    encoding: Annotated[str | None, Option(help="Its encoding. [default: UTF-8]")] = None,
    decimal: Annotated[str | None, Option(help="Its decimal mark, where 1,000 could be read two ways.")] = None,
    model: Annotated[
        str | None, Option(help=f"{MODEL_HELP} With no arms given, each run draws them from its prior.")
    ] = None,
    settings: Settings = None,
    inference: Annotated[str, Option("--inference", "--engine", help=f"{', '.join(ENGINES).lower()}.")] = "auto",
    arms: Annotated[int | None, Option("--arms", "--num-arms", help="How many arms to draw. [default: 10]")] = None,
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
    seed: Annotated[int, Option(help="The same seed gives the same runs.")] = 0,
    chunk_size: Annotated[int | None, Option(help="Runs played side by side. It changes no draw.")] = None,
    plot: Annotated[Path | None, Option(help="Write a regret plot: .png, .pdf or .svg.")] = None,
    log_time: Annotated[bool, Option("--log-time", help="Plot the rounds on a log scale.")] = False,
    band: Annotated[Band, Option(help="Shade the mean's 95% interval, or the middle 90% of runs.")] = Band.interval,
    out: Annotated[Path | None, Option(help="Save every run and the settings to a .npz file, for jb.load.")] = None,
    progress: Annotated[bool | None, Option(help="Show a progress bar. [default: in a terminal]")] = None,
    json: Json = False,
) -> None:
    """Compare policies' regret over many runs."""
    check_output("--plot", plot, arms_from)
    check_output("--out", out, arms_from, plot, Path(model.rpartition(":")[0] or model) if model else None)
    if plot is not None and plot.suffix.lower() not in _PLOT_FORMATS:
        raise ValueError(f"--plot {plot} has no known picture format; end it in .png, .pdf or .svg.")
    if out is not None and out.suffix.lower() in (".csv", ".tsv", ".xlsx", ".json"):
        raise ValueError(
            f"--out writes an archive for jb.load, not a {out.suffix} file; end it in .npz, or use --json."
        )
    with quiet_stdout():
        problem = ProblemOptions(
            means,
            family,
            sd,
            arms_from,
            successes,
            trials,
            encoding,
            decimal,
            model,
            settings,
            arms,
            features,
        ).build()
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
    for path in filter(None, (out, plot)):
        typer.echo(f"Wrote {printable(str(path))}", err=True)


def _policies(specs: list[str], problem: Problem, engine: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """The policies and their labels, by the names that the user gave."""
    policies: dict[str, Any] = {}
    labels: dict[str, str] = {}
    for spec in specs:
        kind, _, rest = spec.partition(":")
        kind = kind.strip().lower().replace("_", "-")
        if kind not in _POLICIES:
            raise ValueError(f"There is no policy {spec!r}; choose from {', '.join(_POLICIES)}.")
        title, allowed = _POLICIES[kind]
        options = parse_assignments("--policy", rest.split(",") if rest else [])
        if unknown := [name for name in options if name not in allowed]:
            raise ValueError(f"{kind} has no option {unknown[0]!r}; it takes {' or '.join(allowed) or 'none'}.")
        label = title + (f" ({rest.replace('=', ' = ')})" if rest else "")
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
        arms = {"num_arms": problem.num_arms, "family": problem.family, "best_mean": problem.best_mean}
        print_json({"policies": summary, "differences": differences} | study | arms)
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
