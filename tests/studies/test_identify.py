from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits import stopping, strategies
from jaxbandits.envs import Bernoulli

FAMILY, CLICKS, ENV = jb.families.Bernoulli(), jb.models.beta_bernoulli, Bernoulli([0.2, 0.8, 0.45])
LEVELS = strategies.uniform(FAMILY, [0.1, 0.01])
RATIO = stopping.LikelihoodRatio(FAMILY)
EVERY_KIND = {
    "direct": strategies.track_and_stop(FAMILY),
    "cumulative": strategies.track_and_stop(FAMILY, tracking="cumulative"),
    "best-challenger": strategies.track_and_stop(FAMILY, tracking="best-challenger"),
    **{name: getattr(strategies, name)(FAMILY) for name in ("kl_lucb", "lucb", "kl_racing", "chernoff_racing")},
    **{name: getattr(strategies, name)(CLICKS, RATIO) for name in ("t3c", "ttts", "ttei", "eb_tci")},
    "adaptive": strategies.t3c(CLICKS, RATIO, beta="adaptive"),
    "tolerant": strategies.t3c(CLICKS, stopping.LikelihoodRatio(FAMILY, epsilon=0.001)),
    "posterior": strategies.ttts(CLICKS, stopping.PosteriorProbability(1e-3)),
}


def study(env=ENV, strategy=LEVELS, **options):
    return jb.identify(env, strategy, **{"num_runs": 32} | options)


class ClearLead(jb.StoppingRule):
    def should_stop(self, state, round):
        return jnp.abs(round.tally.sums[0] - round.tally.sums[1]) >= 3


def test_a_users_rule_meets_the_gamblers_ruin():
    """The lead is a random walk between -3 and 3. Each check fails by chance with probability 1e-4."""
    up, down = 0.6 * 0.55, 0.4 * 0.45
    wrong = 1 / (1 + (up / down) ** 3)
    found = study(Bernoulli([0.6, 0.45]), jb.Strategy(jb.policies.RoundRobin(), ClearLead()), num_runs=20_000)
    assert found.guarantee == "heuristic" and (found.correct == (found.answer[:, 0] == 0)).all()
    assert stats.binomtest(int((~found.correct).sum()), 20_000, wrong).pvalue > 1e-4
    assert stats.ttest_1samp(found.stopping_time, 2 * 3 * (1 - 2 * wrong) / (up - down)).pvalue > 1e-4
    np.testing.assert_allclose(found.simple_regret, np.where(found.correct, 0, 0.15), rtol=1e-6)


@pytest.mark.integration
def test_a_list_of_delta_shares_runs_and_changes_none():
    both, alone = study(), study(strategy=strategies.uniform(FAMILY, 0.01), num_runs=40, chunk_size=7)
    assert list(both) == [0.1, 0.01] and (both[0.1].pulls <= both[0.01].pulls).all()
    assert (both[0.1].stopping_time < both[0.01].stopping_time).any()
    np.testing.assert_array_equal(both[0.01].pulls, alone.pulls[:32])
    np.testing.assert_array_equal(alone.pulls.sum(1), alone.stopping_time)


@pytest.mark.slow
@pytest.mark.parametrize("make", [strategies.kl_lucb, strategies.chernoff_racing])
def test_where_pulls_depend_on_delta_each_gets_its_own_runs(make):
    both, alone = study(strategy=make(FAMILY, [0.1, 1e-4])), study(strategy=make(FAMILY, 1e-4))
    np.testing.assert_array_equal(both[1e-4].pulls, alone.pulls)


def test_new_means_risks_limits_and_seeds_compile_nothing(compilations):
    study()
    compilations.clear()
    study(Bernoulli([0.9, 0.1, 0.3]), strategies.uniform(FAMILY, [0.2, 1e-5]), max_steps=5000, seed=1)
    assert compilations == []


def test_unfinished_runs_are_never_averaged_in():
    whole = study()[0.1]
    limit = int(np.median(whole.stopping_time))
    with pytest.warns(jb.UnfinishedWarning, match="mean stopping time is unknown"):
        found = study(max_steps=limit)[0.1]
    np.testing.assert_array_equal(found.stopped, whole.stopping_time <= limit)
    np.testing.assert_array_equal(found.stopping_time, np.minimum(whole.stopping_time, limit))
    row, late = found.summary().iloc[0], (~found.stopped).sum()
    assert not found.correct[~found.stopped].any() and np.isnan([row.pulls, row.ratio, row.q95]).all()
    assert (row.unfinished, row.errors) == (late, 0) and "unfinished" in repr(found)
    assert row.error_high == pytest.approx(stats.binomtest(late, 32).proportion_ci().high)
    assert "unfinished" in found.plot(ax=None).get_yticklabels()[0].get_text()


def test_the_summary_and_paired_differences():
    found = jb.compare(ENV, {"a": LEVELS, "b": strategies.uniform(FAMILY, [0.1, 0.02])}, num_runs=32)
    row, times = found.summary().iloc[1], found["a", 0.01].stopping_time
    assert (row.delta, row.guarantee, row.pulls) == (0.01, "proven", times.mean())
    assert (row.low, row.high) == pytest.approx(stats.ttest_1samp(times, 0).confidence_interval())
    assert row.ratio == pytest.approx(times.mean() / jb.bounds.pulls_needed(ENV, 0.01))
    (paired,) = found.differences().to_dict("records")
    assert (paired["level"], paired["difference"], paired["stderr"]) == (0.1, 0, 0)
    assert len(found.to_pandas()) == 4 * 32


@pytest.mark.parametrize("kind", ["times", "errors", "allocation"])
def test_plots_keep_names_as_text(kind, tmp_path):
    found = jb.compare(ENV, {r"_a $\bad$": LEVELS}, num_runs=32)
    ax = found.plot(tmp_path / "plot.svg", kind=kind, title=r"$\worse$")
    assert r"_a $\bad$" in (tmp_path / "plot.svg").read_text() and (ax.get_yscale() == "log") == (kind == "errors")


def test_results_are_saved_whole(tmp_path):
    for found in (study(), study()[0.1], jb.compare(ENV, {"a": LEVELS}, num_runs=32)):
        found.save(tmp_path / "r.npz")
        back = jb.load(tmp_path / "r.npz")
        assert type(back) is type(found) and list(back._results()) == list(found._results())
        for old, new in zip(found._results().values(), back._results().values(), strict=True):
            np.testing.assert_equal(vars(new), vars(old))


def test_format_version_1_opens():
    found = jb.load(Path(__file__).parents[1] / "fixtures" / "identifications_v1.npz")
    assert list(found) == [("racing", 0.1), ("racing", 0.01), "halving"]
    assert found["halving"].stopping_time.tolist() == [60] * 4 and np.isnan(found["halving"].lower_bound)
    assert found.summary().guarantee.tolist() == ["proven", "proven", "heuristic"]


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY_KIND)
def test_means_of_exactly_0_and_1_and_tied_losers(name):
    for means in ([0, 1, 0], [0, 0.5, 0], [0.5, 1, 0.5]):
        found = study(Bernoulli(means), EVERY_KIND[name], max_steps=5000)
        assert found.stopped.all() and (found.answer == 1).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxbandits.UnfinishedWarning")
@pytest.mark.parametrize("name", list(EVERY_KIND))
def test_tied_arms_play_to_the_limit_when_asked(name):
    for means in ([0, 0, 0], [1, 1, 0], [0.5, 0.5, 0.1]):
        found = study(Bernoulli(means), EVERY_KIND[name], max_steps=300, allow_ties=True)
        assert (found.correct == found.stopped).all() and found.stopped.mean() < 0.25


@pytest.mark.slow
def test_a_tolerance_settles_a_tie_evenly():
    """Fails by chance with probability 1e-4."""
    found = study(Bernoulli([0.5, 0.5, 0.1]), strategies.kl_lucb(FAMILY, epsilon=0.3), num_runs=2000)
    assert found.correct.all() and stats.binomtest(int((found.answer == 0).sum()), 2000).pvalue > 1e-4


@pytest.mark.slow
def test_64_bit_mode_gives_the_same_runs():
    single = study(strategy=EVERY_KIND["t3c"])
    with jax.enable_x64():
        np.testing.assert_array_equal(study(strategy=EVERY_KIND["t3c"]).pulls, single.pulls)
        assert study(strategy=EVERY_KIND["direct"]).correct.all()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: study(Bernoulli([0.5, 0.1, 0.5])), "Arms 0 and 2 tie"),
        (lambda: study(Bernoulli([0.5, 0.5 + 1e-9])), "precision of float32"),
        (lambda: study(Bernoulli([0.9, 0.5, 0.5]), strategies.kl_racing(FAMILY, top=2)), "Arms 1 and 2 tie"),
        (lambda: study(Bernoulli([0.5])), "arm"),
        (lambda: study(strategy=strategies.kl_lucb(FAMILY, top=3)), "top"),
        (lambda: strategies.kl_lucb(FAMILY, top=0), "top"),
        *((lambda delta=delta: strategies.track_and_stop(FAMILY, delta), "delta") for delta in (0, 1, np.nan, [])),
        (lambda: strategies.track_and_stop(FAMILY, [0.1, 0.1]), "delta"),
        (lambda: strategies.track_and_stop(jb.families.Bernoulli), "call it"),
        (lambda: strategies.track_and_stop(FAMILY, threshold="loose"), "proven"),
        (lambda: strategies.lucb(jb.families.Poisson()), "Hoeffding"),
        (lambda: strategies.alpha_elimination(jb.families.Gaussian([1, 2]), threshold="asymptotic"), "equal sds"),
        (lambda: strategies.t3c(CLICKS, 0.1), "stopping rule"),
        (lambda: stopping.PosteriorProbability(1e-9), "LikelihoodRatio"),
        (lambda: study(strategy=strategies.difference_of_means(FAMILY)), "two arms"),
        (lambda: study(jb.envs.Gaussian([0, 1])), "environment's family"),
        (lambda: study(strategy=jb.policies.Uniform()), "jb.Strategy"),
        (lambda: study(strategy=jb.Strategy(jb.policies.Uniform(), stopping.ExpectedLoss(0.1))), "model="),
        (lambda: study(strategy=strategies.uniform_budget(100), max_steps=50), "budget"),
        (lambda: study(max_steps=10**10), "limit"),
        (lambda: study(num_runs=10**8, env=Bernoulli(np.linspace(0, 1, 99))), "past the limit"),
        (lambda: jb.compare(ENV, {"a": LEVELS}, horizon=10), "max_steps"),
    ],
)
def test_bad_input_is_refused_before_the_loop_compiles(call, message, loops):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
    assert loops == []


def test_good_input_is_seen_to_reach_the_loop(loops):
    assert study()[0.1].stopped.all() and len(set(loops)) >= 2  # one program starts the runs, and one plays them


@pytest.mark.slow
def test_a_tie_does_not_excuse_leaving_out_a_better_arm():
    found = study(Bernoulli([0.6, 0.5, 0.5]), strategies.uniform_budget(30, top=2), num_runs=256)
    assert not found.correct.all() and (found.correct == (found.answer[:, 0] == 0)).all()


@pytest.mark.slow
def test_means_that_rounding_blurs_get_no_guarantee():
    strategy = strategies.uniform(jb.families.Gaussian(20.0))
    near = study(jb.envs.Gaussian([0, 2], 20.0), strategy)
    with pytest.warns(jb.inference.ApproximationWarning, match="centre the means"):
        far = study(jb.envs.Gaussian([3e5, 3e5 + 2], 20.0), strategy)
    assert (near.guarantee, far.guarantee) == ("proven", "heuristic") and "centre the means" in far.guarantee_note


@pytest.mark.slow
def test_a_tolerance_means_the_same_at_any_scale():
    def pulls(scale):
        strategy = strategies.uniform(jb.families.Exponential(), epsilon=0.1 * scale)
        return study(jb.envs.Exponential([1.2 * scale, scale]), strategy).stopping_time.mean()

    assert [pulls(1e-14), pulls(1e14)] == pytest.approx([pulls(1.0)] * 2, rel=0.01)


def test_the_policy_and_the_rule_must_seek_the_same_arms():
    with pytest.raises(ValueError, match="one top"):
        jb.Strategy(jb.policies.LUCB(FAMILY), stopping.SeparatedIntervals(FAMILY, top=2))
