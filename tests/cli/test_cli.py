import json
import subprocess
import sys

import numpy as np
import pytest

import jaxbandits as jb

SMALL = "--horizon 200 --runs 32"


@pytest.mark.integration
def test_means_a_table_and_the_library_agree(run, tmp_path):
    policies = "--policy thompson --policy bayes-ucb:c=5 --policy uniform"
    code, out, _ = run(f"simulate --means 0.2,0.5,0.45 {policies} {SMALL} --seed 4 --json --out r.npz --plot r.pdf")
    printed = json.loads(out)
    policy = jb.policies.BayesUCB(jb.models.beta_bernoulli, c=5)
    want = jb.simulate(jb.envs.Bernoulli([0.2, 0.5, 0.45]), policy, horizon=200, num_runs=32, seed=4)
    assert code == 0 and len(printed["differences"]) == 3
    assert printed["policies"]["bayes-ucb:c=5"]["regret"] == pytest.approx(want.regret[:, -1].mean())
    np.testing.assert_array_equal(jb.load("r.npz")["bayes-ucb:c=5"].pulls, want.pulls)
    assert (tmp_path / "r.pdf").read_bytes().startswith(b"%PDF")

    table = f"simulate --arms-from arms.csv --successes wins --trials n {policies} {SMALL} --seed 4"
    assert json.loads(run(f"{table} --json")[1]) == printed
    assert f"{printed['policies']['uniform']['regret']:.2f}" in run(table)[1]


@pytest.mark.slow
def test_a_users_model_sets_the_family_and_takes_hyperparameters(run):
    code, out, err = run(f"simulate --means 1,3 --model mine.py:visits --set shape=4 --policy thompson {SMALL} --json")
    policy = jb.policies.ThompsonSampling(jb.Model(jb.models.gamma_poisson, alpha=4.0))
    want = jb.simulate(jb.envs.Poisson([1, 3]), policy, horizon=200, num_runs=32)
    assert code == 0 and "may print" in err
    assert json.loads(out)["policies"]["thompson"]["regret"] == pytest.approx(want.regret[:, -1].mean())


@pytest.mark.slow
def test_problems_from_a_models_prior(run):
    policies = "--policy uniform --policy bayes-ucb:delta=0.1"
    found = json.loads(run(f"simulate --model linear_regression --arms 4 --features 3 {policies} {SMALL} --json")[1])
    assert found["num_arms"] == 4 and found["differences"][0]["high"] < 0


def test_gaussian_arms_tell_the_default_model_their_sd(run):
    run("simulate --means -1,0 --family gaussian --sd 2,3 --policy thompson --horizon 5 --runs 1 --out r.npz")
    settings = jb.load("r.npz")["thompson"].settings
    assert settings["env"]["sd"] == settings["policy"]["model"]["hyperparameters"]["noise_sd"] == [2, 3]


def test_one_run_gives_strict_json(run):
    out = run("simulate --means 0.2,0.5 --policy uniform --horizon 5 --runs 1 --json")[1]
    assert json.loads(out, parse_constant=pytest.fail)["policies"]["uniform"]["stderr"] is None


def test_explain(run):
    assert "Gamma-Poisson" in run("explain mine.py:visits")[1]
    found = json.loads(run("explain --model mine.py:leaky --json")[1])
    assert found["engine"] == "grid" and "not a latent itself" in found["reason"]


@pytest.mark.parametrize(
    "command, message",
    [
        ("simulate", "no arms"),
        ("simulate --means ''", "no arms"),
        ("simulate --means 0.5,1.5", "from 0 to 1"),
        ("simulate --means 0.5,nan", "is nan"),
        ("simulate --means a,b", "numbers and commas"),
        ("simulate --means 0.5 --horizon 1e10", "past the limit"),
        ("simulate --means 0.5 --runs 0", "at least 1"),
        ("simulate --means 0.5 --policy best", "choose from thompson"),
        ("simulate --means 0.5 --policy thompson:c=1", "no option 'c'"),
        ("simulate --means 0.5 --policy uniform --policy Uniform", "twice"),
        ("simulate --means 0.5 --family cauchy", "no family"),
        ("simulate --means 0.5 --sd 2", "--sd does not go with Bernoulli"),
        ("simulate --means 0.5 --family gaussian --model beta_bernoulli", "cannot produce"),
        ("simulate --means 0.5,0.6 --model mine.py:misnamed", 'no site named "reward"'),
        ("simulate --means 0.5,0.6 --model mine.py:leaky --inference exact", "no exact posterior"),
        ("simulate --means 0.5,0.6 --inference magic", "choose from auto, exact"),
        ("simulate --means 0.5 --model mine.py:other", "from: visits, leaky"),
        ("simulate --means 0.5 --model absent.py:f", "no Python file"),
        ("simulate --means 0.5 --model broken.py:f", "SyntaxError"),
        ("simulate --means 0.5 --model beta_binomial --set total_count=9", "choose with --family"),
        ("simulate --arms-from arms.csv --successes wins --successes wins --trials n", "named twice"),
        ("simulate --means 0.5 --set alpha=-1", "change alpha"),
        ("simulate --means 0.5 --plot absent/r.png", "does not exist"),
        ("simulate --means 0.5 --plot r.doc", "picture format"),
        ("simulate --means 0.5 --arms-from arms.csv", "does not go with"),
        ("simulate --arms-from arms.csv", "--successes and --trials"),
        ("simulate --arms-from arms.csv --successes clicks --trials n", "no column 'clicks'"),
        ("simulate --arms-from arms.csv --successes wins --trials n --out arms.csv", "overwrite"),
        ("simulate --arms-from absent.csv --successes wins --trials n", "No such file"),
        ("explain", "Name one model"),
        ("explain mine.py:misnamed", "breaks the convention"),
    ],
)
def test_bad_input_gets_one_sentence(run, command, message):
    code, out, err = run(command + " --json")
    (line,) = [line for line in err.splitlines() if "may print" not in line]
    assert code == 2 and out == "" and line.startswith("Error: ") and message in line


def test_a_real_process_exits_without_a_traceback():
    done = subprocess.run(
        [sys.executable, "-m", "jaxbandits", "simulate", "--means", "2"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.strip().endswith("from 0 to 1 for Bernoulli arms.") and "Traceback" not in done.stderr


@pytest.mark.integration
def test_the_caption_contest(run, data_file):
    """Fails by chance with probability 6e-5."""
    arms = f"--arms-from {data_file('captions_509.csv')} --successes funny,somewhat_funny --trials count"
    found = json.loads(run(f"simulate {arms} --policy thompson --horizon 5000 --runs 1000 --json")[1])
    thompson = found["policies"]["thompson"]
    assert (found["num_arms"], round(found["best_mean"], 5)) == (27, 0.70779)
    assert abs(thompson["regret"] - 246.5) < 4 * np.hypot(thompson["stderr"], 0.9)


@pytest.mark.slow
def test_nine_thousand_captions(run, data_file):
    arms = f"--arms-from {data_file('captions_651.csv')} --successes funny,somewhat_funny --trials count"
    assert run(f"simulate {arms} --policy thompson --horizon 50 --runs 16 --out r.npz")[0] == 0
    pulls = jb.load("r.npz")["thompson"].pulls
    assert pulls.shape == (16, 9250) and (pulls.sum(1) == 50).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("default")
def test_an_approximate_engines_trouble_is_printed_and_counted(run):
    code, out, err = run("simulate --means 1,2 --model mine.py:careless --policy thompson --horizon 20 --runs 4 --json")
    printed = json.loads(out)
    assert code == 0 and err.count("Warning: The posterior of thompson may be inaccurate") == 1
    assert printed["engine"] == "grid" and printed["policies"]["thompson"]["troubled_runs"]["non_finite"] == 4
