import json

import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits._cli.goal import _POLICIES, STRATEGIES, Goal
from jaxbandits._cli.problem import ProblemOptions

CAPTIONS = "--successes funny,somewhat_funny --trials count --names caption"


@pytest.mark.integration
def test_the_command_and_the_library_agree(run, tmp_path):
    (tmp_path / "named.csv").write_text('Test 3\nName;WINS;n\n\na;2;10\n"$b_1$ [red]\x1b[2J";16;20\nc;9;20\n')
    options = "--strategy uniform --delta 0.1,0.01 --runs 32 --seed 3"
    table = f"identify --arms-from named.csv --successes wins --trials n --names name {options}"
    code, out, _ = run(f"{table} --json --out r.npz --plot r.pdf")
    printed = json.loads(out, parse_constant=pytest.fail)["strategies"]["uniform (delta 0.01)"]
    strategy = jb.strategies.uniform(jb.families.Bernoulli(), [0.1, 0.01])
    want = jb.identify(jb.envs.Bernoulli([0.2, 0.8, 0.45]), strategy, num_runs=32, seed=3)[0.01]
    assert code == 0 and (printed["guarantee"], printed["answer"]) == ("proven", [1])
    assert printed["pulls"] == pytest.approx(want.stopping_time.mean())
    np.testing.assert_array_equal(jb.load("r.npz")["uniform", 0.01].pulls, want.pulls)
    assert (tmp_path / "r.pdf").read_bytes().startswith(b"%PDF")
    text = run(table)[1]
    assert "arm 1, mean 0.8: $b_1$ [red]" in text and "\x1b" not in text

    _, out, err = run(f"identify --means 0.5,0.5,0.1 {options} --allow-ties --max-steps 90")
    assert "over 90" in out and "commonest" not in out and "Warning: 32 of 32 runs" in err


@pytest.mark.parametrize("name", list(STRATEGIES))
def test_each_strategy_is_made_and_is_proven_unless_it_has_a_budget(name):
    problem = ProblemOptions.among({"means": "0,1", "family": "gaussian", "sd": "1,2"}).build()
    budget = 50.0 if name.endswith(("budget", "rejects", "halving", "apt")) else None
    question = jb.questions.Above(0.5) if name == "apt" else None
    strategy = Goal(problem, None, 1, 0.0, None, budget, None, None, None, question).strategies([name])[name]
    kind = strategy.stop.prepare(jb.Task(2), 50).guarantee(problem.env.family(), strategy.policy.adaptive).kind
    assert kind == ("heuristic" if budget else "proven")


def test_every_preset_has_a_name():
    assert {name.replace("_", "-") for name in jb.strategies.__all__} == set(STRATEGIES) - set(_POLICIES)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options, guarantee",
    [
        ("--means 0.2,0.8 --strategy track-and-stop:tracking=cumulative --budget 40", "heuristic"),
        ("--means 1,3 --model mine.py:visits --strategy uniform --stop posterior-probability", "bayesian"),
        ("--means 0.2,0.8 --strategy thompson --loss 0.001", "bayesian"),
        ("--means 0.2,0.8 --strategy t3c:beta=adaptive --stop separated-intervals", "proven"),
        ("--model linear_regression --arms 6 --features 2 --epsilon 0.5 --stop posterior-probability", "bayesian"),
    ],
)
def test_other_stopping_rules(run, options, guarantee):
    code, out, _ = run(f"identify {options} --runs 64 --json")
    (printed,) = json.loads(out)["strategies"].values()
    assert code == 0 and printed["guarantee"] == guarantee and printed["error_rate"] < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("top, answer", [(1, [0]), (3, [0, 1, 3])])
def test_the_best_captions(run, data_file, top, answer):
    found = json.loads(
        run(f"identify --arms-from {data_file('captions_509.csv')} {CAPTIONS} --top {top} --runs 64 --json")[1]
    )
    (printed,) = found["strategies"].values()
    assert (printed["guarantee"], printed["answer"], printed["unfinished"]) == ("proven", answer, 0)
    assert printed["answer_names"][0] == "This is the last time I follow my instincts."


@pytest.mark.slow
def test_nine_thousand_captions_under_a_budget(run, data_file):
    options = "--strategy sequential-halving --strategy uniform --budget 300000 --runs 8 --json"
    found = json.loads(run(f"identify --arms-from {data_file('captions_651.csv')} {CAPTIONS} {options}")[1])
    halving, uniform = found["strategies"].values()
    print(halving["simple_regret"], uniform["simple_regret"])
    assert found["num_arms"] == 9250 and halving["pulls"] <= uniform["pulls"] == 300_000
    assert halving["simple_regret"] < 0.1


def test_bounds(run):
    found = json.loads(run("bounds --means 0.2,0.1 --delta 0.1,0.01 --json")[1])
    assert [found[name] for name in ("kappa_b", "kappa_c", "uniform_kappa_c")] == pytest.approx(
        [98.770, 100.117, 100.337], abs=5e-4
    )
    assert found["pulls_needed"][1] == {"delta": 0.01, "pulls": pytest.approx(100.117 * 0.98 * np.log(99), rel=1e-5)}
    assert "0.4764" in run("bounds --means 0.2,0.1")[1]
    assert json.loads(run("bounds --means 0,1 --json")[1], parse_constant=pytest.fail)["kappa_b"] == 0


@pytest.mark.parametrize(
    "command, message",
    [
        ("identify --means 0.5,0.5", "tie at 0.5"),
        ("identify --means 0.5", "arm"),
        ("identify --means 0.4,0.5 --delta 1", "between 0 and 1"),
        ("identify --means 0.4,0.5 --delta ''", "delta"),
        ("identify --means 0.4,0.5 --top 2", "top"),
        ("identify --means 0.4,0.5 --epsilon -1", "epsilon"),
        ("identify --means 0.4,0.5 --delta 0.1 --budget 9", "both say when to stop"),
        ("identify --means 0.4,0.5 --budget 9 --threshold heuristic", "no threshold"),
        ("identify --means 0.4,0.5 --budget 9.5", "whole number"),
        ("identify --means 0.4,0.5 --threshold loose", "proven"),
        ("identify --means 0.4,0.5 --stop never", "choose from likelihood-ratio"),
        ("identify --means 0.4,0.5 --strategy best", "choose from track-and-stop"),
        ("identify --means 0.4,0.5 --strategy t3c:beta=2", "between 0 and 1"),
        ("identify --means 0.4,0.5 --strategy t3c --strategy T3C", "twice"),
        ("identify --means 0.4,0.5 --strategy successive-rejects", "give --budget"),
        ("identify --means 0.4,0.5 --strategy kl-racing --budget 9", "its own stopping rule"),
        ("identify --means 0.4,0.5,0.6 --strategy track-and-stop --top 2", "use t3c or kl-lucb"),
        ("identify --means 0.4,0.5,0.6 --budget 5", "give at least 6"),
        ("identify --means 0.4,0.5 --names a", "does not go with"),
        ("identify --means 0.4,0.5 --plot-kind errors", "give --plot"),
        ("identify --model gaussian --set noise_sd=1 --arms 1", "arm"),
        ("identify --model normal_inverse_gamma", "--stop posterior-probability"),
        ("identify --arms-from arms.csv --successes wins --trials n --names title", "no column 'title'"),
        ("bounds", "--means or --arms-from"),
        ("bounds --means 0.5,0.5", "tie at 0.5"),
        ("bounds --means 0.4,0.5 --top 2", "top"),
        ("bounds --means 0.4,0.5 --delta 0", "between 0 and 1"),
    ],
)
def test_bad_input_gets_one_sentence(run, command, message):
    code, out, err = run(command + " --json")
    (line,) = err.splitlines()
    assert code == 2 and out == "" and line.startswith("Error: ") and message in line


@pytest.mark.integration
def test_a_question_on_the_command_line(run, tmp_path):
    (tmp_path / "ask.py").write_text("import jaxbandits as jb\nnobody = jb.questions.Above(0.95)")
    options = "identify --means 0.2,0.8,0.7 --runs 16 --batch-size 10 --question"
    printed = json.loads(run(f"{options} above:0.5 --json")[1])
    found = printed["strategies"]["dual-directed"]
    assert (printed["question"], found["answer"], found["guarantee"]) == ("the arms above 0.5", [1, 2], "proven")
    bound = json.loads(run("bounds --means 0.2,0.8,0.7 --question above:0.5 --json")[1])["pulls_needed"][0]["pulls"]
    assert found["lower_bound"] == pytest.approx(bound) and bound < found["pulls"]
    assert "The arms above 0.95; batches of 10" in (text := run(f"{options} ask.py:nobody")[1]) and "no arm" in text


@pytest.mark.parametrize(
    "options, message",
    [
        ("--question below:0.5", "There is no question"),
        ("--question above:0.5 --top 2", "already says what is asked"),
        ("--question above:0.5 --strategy kl-lucb", "use dual-directed"),
        ("--strategy apt --budget 100", "--question above:LEVEL"),
        ("--stop mixture-ratio --threshold heuristic", "no other threshold"),
    ],
)
def test_options_that_do_not_go_with_a_question(run, options, message):
    code, _, err = run(f"identify --means 0.2,0.8,0.7 {options}")
    assert code and message in " ".join(err.split())
