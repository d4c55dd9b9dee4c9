"""`jaxbandits identify`."""

import dataclasses
import enum
import math
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxbandits as jb

from .._core.text import printable
from .goal import STOPS, STRATEGIES, Goal
from .loading import load_question
from .options import (
    BatchSize,
    ChunkSize,
    Delay,
    Devices,
    Inference,
    Json,
    Out,
    Progress,
    QuestionSpec,
    Resume,
    Seed,
    Settings,
    delayed,
    load_engine,
    parse_devices,
    parse_levels,
)
from .output import check_outputs, print_json, print_table, quiet_stdout, report_written, to_precision
from .problem import (
    Arms,
    ArmsFrom,
    Decimal,
    Encoding,
    FamilyName,
    Means,
    ModelName,
    Names,
    Problem,
    ProblemOptions,
    Sd,
    Successes,
    Trials,
)

_STRATEGY_HELP = (
    f"{', '.join(STRATEGIES)}. Options follow a colon, as in t3c:beta=adaptive. Repeatable. "
    "[default: track-and-stop, or t3c where that does not apply; sequential-halving for a budget; "
    "dual-directed with --question or --stop mixture-ratio]"
)
_MOST_ARMS_SHOWN = 10


class PlotKind(enum.StrEnum):
    times = "times"
    errors = "errors"
    allocation = "allocation"


def identify(
    means: Means = None,
    family: FamilyName = None,
    sd: Sd = None,
    arms_from: ArmsFrom = None,
    successes: Successes = None,
    trials: Trials = None,
    names: Names = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    model: ModelName = None,
    settings: Settings = None,
    inference: Inference = "auto",
    arms: Arms = None,
    features: Annotated[
        int | None,
        Option(
            "--features", "--num-features", help="Give each drawn arm this many fixed normal features. [default: 5]"
        ),
    ] = None,
    strategy: Annotated[list[str] | None, Option(help=_STRATEGY_HELP)] = None,
    top: Annotated[int, Option(help="How many of the best arms to find.")] = 1,
    epsilon: Annotated[float, Option(help="How far below the best an answer may be.")] = 0.0,
    delta: Annotated[str | None, Option(metavar="D1,...", help="The risk of a wrong answer. [default: 0.1]")] = None,
    threshold: Annotated[str | None, Option(help="proven or heuristic. [default: proven]")] = None,
    stop: Annotated[str | None, Option(help=f"In place of the strategy's own rule: {', '.join(STOPS)}.")] = None,
    budget: Annotated[str | None, Option(metavar="T1,...", help="Stop after this many pulls instead.")] = None,
    loss: Annotated[str | None, Option(metavar="L1,...", help="Stop at this posterior expected loss instead.")] = None,
    runs: Annotated[float, Option(metavar="INTEGER", help="Runs of each strategy.")] = 1000,
    max_steps: Annotated[
        float | None, Option(metavar="INTEGER", help="Pulls after which a run is left unfinished. [default: 1e6]")
    ] = None,
    allow_ties: Annotated[bool, Option("--allow-ties", help="Play tied arms, on which a run may never stop.")] = False,
    seed: Seed = 0,
    chunk_size: ChunkSize = None,
    devices: Devices = None,
    resume: Resume = None,
    plot: Annotated[Path | None, Option(help="Write a plot: .png, .pdf or .svg.")] = None,
    plot_kind: Annotated[PlotKind | None, Option(help="[default: times, or errors for a budget]")] = None,
    out: Out = None,
    progress: Progress = None,
    json: Json = False,
    question: QuestionSpec = None,
    delay: Delay = 0,
    batch_size: BatchSize = 1,
) -> None:
    """Find the best arms, or answer another question, and compare strategies' pulls and errors over many runs."""
    options = ProblemOptions.among(locals())
    check_outputs(options.files(), out, plot=plot)
    if plot_kind is not None and plot is None:
        raise ValueError("--plot-kind has nowhere to draw; give --plot too.")
    with quiet_stdout():
        problem = options.build(feature_seed=seed)
        texts = {"delta": delta, "budget": budget, "loss": loss}
        levels = {name: None if text is None else parse_levels(f"--{name}", text) for name, text in texts.items()}
        rule = None if stop is None else stop.strip().lower().replace("_", "-")
        goal = Goal(
            problem,
            load_engine(inference),
            top,
            epsilon,
            **levels,
            stop=rule,
            threshold=threshold,
            question=load_question(question),
        )
        strategies = goal.strategies(strategy)
        sizes: dict[str, Any] = {"num_runs": runs, "max_steps": max_steps, "chunk_size": chunk_size}
        sizes |= {"devices": parse_devices(devices), "resume": resume}
        found = jb.compare(
            delayed(problem.env, delay, batch_size),
            strategies,
            seed=seed,
            allow_ties=allow_ties,
            progress=progress,
            **sizes,
        )
    try:
        (_print_json if json else _print_text)(found, goal, {"seed": seed, "delay": delay, "batch_size": batch_size})
    finally:  # a closed pipe must not cost the files
        if out is not None:
            found.save(out)
        if plot is not None:
            titled = {key: dataclasses.replace(each, name=strategies[each.name].name) for key, each in found.items()}
            jb.Identifications(titled).plot(plot, kind=None if plot_kind is None else plot_kind.value)
    report_written(out, plot)


def _rows(found: "jb.Identifications") -> list[tuple[str, "jb.Identification", dict[str, Any]]]:
    """Each result with its summary, under its strategy's name, and its level too where there are several."""
    summary: Any = found.summary().to_dict("records")
    return [
        (each.name if key == each.name else each.label, each, row)
        for (key, each), row in zip(found.items(), summary, strict=True)
    ]


def _print_json(found: "jb.Identifications", goal: Goal, run: dict[str, int]) -> None:
    from ..inference.diagnostics import troubled_runs

    problem, strategies = goal.problem, {}
    for name, each, row in _rows(found):
        answer, share = each.commonest_answer()
        strategies[name] = row | {"guarantee_note": each.guarantee_note}
        if problem.family is not None:  # arms that are drawn afresh for each run have no common answer
            arms = None if goal.question is not None and not share else list(answer)  # an empty answer is one too
            strategies[name] |= {"answer": arms, "answer_share": share, "allocation": each.allocation.tolist()}
        if problem.names is not None:
            strategies[name]["answer_names"] = [problem.names[arm] for arm in answer]
        strategies[name]["troubled_runs"] = troubled_runs(each.diagnostics)
    study: dict[str, Any] = {"top": goal.top, "epsilon": goal.epsilon, "num_runs": len(each.stopped)} | run
    study["question"] = goal.wanted
    study |= {"model": problem.model.name, "optimal_weights": each.optimal_weights.tolist() or None}
    print_json(
        {"strategies": strategies, "differences": found.differences().to_dict("records")} | study | problem.facts()
    )


def _print_text(found: "jb.Identifications", goal: Goal, run: dict[str, int]) -> None:
    rows = _rows(found)
    first, num_runs = rows[0][1], len(rows[0][1].stopped)
    wanted = printable(goal.wanted[:1].upper() + goal.wanted[1:])
    wanted += f"; rewards {run['delay']:,} rounds late" if run["delay"] else ""
    wanted += f"; batches of {run['batch_size']:,}" if run["batch_size"] > 1 else ""
    wanted += f"; {first.level_name} {first.level:,.10g}" if rows[0][0] == first.name else ""
    print(printable(str(goal.problem)))
    print(f"{wanted}; {num_runs:,} run{'s' * (num_runs > 1)}, seed {run['seed']}\n")
    table = [{"strategy": name} | _cells(row) for name, _, row in rows]
    blank = {"unfinished": "0"}
    header = [column for column in table[0] if any(cells[column] != blank.get(column, "n/a") for cells in table)]
    print_table(header, [[cells[column] for column in header] for cells in table])
    print()
    for note in dict.fromkeys(f"{each.guarantee}: {each.guarantee_note}" for _, each, _ in rows):
        print(note)
    if goal.problem.family is not None:
        _print_answers(rows, goal.problem)


def _cells(row: dict[str, Any]) -> dict[str, str]:
    def shown(name: str, form: str) -> str:
        return "n/a" if math.isnan(row[name]) else format(row[name], form)

    spread = row["stderr"] > 0
    pulls = to_precision(row["pulls"], row["stderr"]) if spread else f"{row['pulls']:,.0f}"
    return {
        "guarantee": row["guarantee"],
        "mean pulls": f"over {row['at_least']:,.0f}" if row["unfinished"] else pulls,
        "stderr": to_precision(row["stderr"], row["stderr"]) if spread else "n/a",
        "unfinished": f"{row['unfinished']:,}",
        "error rate": shown("error_rate", ".3g"),
        "95% interval": f"{row['error_low']:.3g} to {row['error_high']:.3g}",
        "simple regret": shown("simple_regret", ".3g") if "delta" not in row else "n/a",
        "lower bound": shown("lower_bound", ",.0f" if row["lower_bound"] >= 100 else ".3g"),
        "ratio": shown("ratio", ".2f"),
    }


def _print_answers(rows: list[tuple[str, "jb.Identification", Any]], problem: Problem) -> None:
    shares: dict[tuple[int, ...], list[str]] = {}
    for name, each, _ in rows:
        answer, share = each.commonest_answer()
        if share:
            runs = len(each.stopped)
            shares.setdefault(answer, []).append(f"{round(share * runs):,} of {runs:,} runs of {name}")
    for answer, counts in shares.items():
        print(f"\nThe commonest answer, in {printable('; '.join(counts))}:")
        if not answer:
            print("  no arm")
        for arm in answer[:_MOST_ARMS_SHOWN]:
            print(f"  {problem.describe_arm(arm)}")
        if len(answer) > _MOST_ARMS_SHOWN:
            print(f"  and {len(answer) - _MOST_ARMS_SHOWN:,} more, which --json lists")
