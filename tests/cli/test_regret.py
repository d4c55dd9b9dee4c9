import json

import numpy as np
import pytest
from reference import assert_mean

import jaxbandits as jb
from jaxbandits._cli.policies import build_policies

PAYOFFS = "label,action,reward\ne,eat,5\ne,pass,0\np,eat,5\np,eat,-35\np,pass,0\n"


def test_each_name_gives_its_policy():
    wanted = {
        "ids:information=mutual,num_samples=9": ("InformationDirected", "num_samples", 9),
        "greedy": ("Greedy", "inference", jb.inference.Auto()),
        "bayes-optimal": ("BayesOptimal", "discount", 0.8),
        "gittins:discount=0.5": ("Gittins", "discount", 0.5),
        "fh-gittins": ("FiniteHorizonGittins", "inference", jb.inference.Auto()),
        "jeffreys": ("JeffreysThompson", "family", jb.families.Bernoulli()),
        "KL_UCB:form=h-plus": ("KLUCB", "form", "h-plus"),
        "imed": ("IMED", "family", jb.families.Bernoulli()),
        "ucb1:scale=2": ("UCB1", "scale", 2),
        "moss:known_horizon=true": ("MOSS", "known_horizon", True),
        "linucb:alpha=3": ("LinUCB", "alpha", 3),
        "epsilon-greedy:epsilon=0.2": ("EpsilonGreedy", "epsilon", 0.2),
        "explore-then-commit:pulls_per_arm=7": ("ExploreThenCommit", "pulls_per_arm", 7),
    }
    problem = jb.Model(jb.models.beta_bernoulli), jb.families.Bernoulli(), jb.Support(0, 1, True)
    for spec, policy in build_policies(list(wanted), *problem, jb.inference.Auto(), 0.8)[0].items():
        name, field, value = wanted[spec]
        assert type(policy).__name__ == name and getattr(policy, field) == value


def test_a_log_with_late_rewards_and_a_discount(run, tmp_path):
    (tmp_path / "log.csv").write_text("page,spent\nold,0\nnew,3.5\nold,2\nnew,0\n")
    study = "--policy ucb1 --horizon 50 --runs 16 --delay 2 --batch-size 3 --discount 0.9"
    code, out, _ = run(f"simulate --resample log.csv --arm page --reward spent {study} --json")
    env = jb.envs.Delayed(jb.envs.Resampled(["old", "new"] * 2, [0, 3.5, 2, 0]), 2, 3)
    want = jb.simulate(env, jb.policies.UCB1(), horizon=50, num_runs=16, discount=0.9)
    assert json.loads(out)["engine"] is json.loads(out)["model"] is None
    assert code == 0 and json.loads(out)["policies"]["ucb1"]["regret"] == pytest.approx(want.regret[:, -1].mean())


@pytest.mark.slow
def test_the_default_prior_suits_a_log_of_large_rewards(run, tmp_path):
    """Uniform play has a regret of 2,500. The margin is many standard errors."""
    (tmp_path / "log.csv").write_text("page,spent\na,90\na,100\na,110\nb,100\nb,110\nb,120\n")
    found = json.loads(run("simulate --resample log.csv --arm page --reward spent --horizon 500 --runs 64 --json")[1])
    assert all(policy["regret"] < 250 for policy in found["policies"].values())


@pytest.mark.slow
def test_pictures(run, tmp_path):
    study = "--means 0.3,0.5 --policy kl-ucb --policy thompson --horizon 99 --runs 16"
    assert run(f"simulate {study} --plot a.svg --bound --trace b.svg")[0] == 0
    assert "Lai-Robbins" in (tmp_path / "a.svg").read_text() and "likelihood-ratio" in (tmp_path / "b.svg").read_text()


@pytest.mark.parametrize(
    "command, message",
    [
        ("--means 0.1,0.2 --policy explore-then-commit", "pulls_per_arm=100"),
        ("--means 0.1,0.2 --policy bayes-optimal", "GiB"),
        ("--means 0.1,0.2 --policy fh-gittins --horizon 1e6", "limit of 5,000"),
        ("--means 0.1,0.2 --policy moss:known_horizon=no", "true or false"),
        ("--means 0.1,0.2 --policy gittins --inference nuts", "leave --inference out"),
        ("--means 0.1,0.2 --bound", "give --plot"),
        ("--means 0.1,0.2 --plot a.png --trace a.png", "would overwrite"),
        ("--means 0.1,0.2 --label y", "--label does not go with --means"),
        ("--resample arms.csv --arm wins", "--arm and --reward"),
        ("--resample arms.csv --arm wins --reward n --policy kl-ucb", "known family"),
        ("--classify arms.csv", "give --label"),
    ],
)
def test_bad_commands(run, command, message):
    code, out, err = run(f"simulate {command}")
    assert (code, out) == (2, "") and message in err and "Traceback" not in err


@pytest.mark.slow
def test_the_linear_model_on_mushrooms(run, data_file, tmp_path):
    """The reference is 3,908, with sd 350 over 60 runs. Each check fails by chance with probability 6e-5 at most."""
    (tmp_path / "payoffs.csv").write_text(PAYOFFS)
    table = f"--classify {data_file('mushroom.data')} --no-header --label 1 --payoffs payoffs.csv"
    prior = "--set noise_shape=6 --set noise_scale=6 --set prior_sd=2"
    code, out, _ = run(
        f"simulate {table} {prior} --policy thompson --policy linucb:alpha=5 --horizon 2000 --runs 64 --out r.npz"
    )
    found = jb.load("r.npz")
    print(out, {name: (own.reward.mean(), own.reward.std(ddof=1)) for name, own in found.items()})
    assert code == 0 and "117 features" in out
    assert_mean(found["thompson"].reward, 3908, 350 / np.sqrt(60))
    assert found["linucb:alpha=5"].reward.mean() > 1000  # passing earns 0, and always eating -9,300


@pytest.mark.slow
@pytest.mark.filterwarnings("default")
def test_the_logistic_model_on_mushrooms(run, data_file):
    """Guessing makes 1,000 mistakes. The margin is many standard errors.

    The classes are separable, so the posterior is skewed and Laplace must warn. On 1,000 random rows, its typical logit
    is 0.6 posterior sds from the mean of NumPyro's NUTS.
    """
    table = f"--classify {data_file('mushroom.data')} --no-header --label 1 --model per_arm_logistic"
    code, out, err = run(
        f"simulate {table} --inference laplace --policy thompson --policy linucb --horizon 2000 --runs 8 --json"
    )
    print(out)
    found = json.loads(out)["policies"]
    assert code == 0 and all(each["regret"] < 200 for each in found.values())
    assert "far from the Gaussian" in err
    assert set(found["thompson"]["troubled_runs"]) == {"poor_fit"} and not found["linucb"]["troubled_runs"]
