"""Planning an experiment: how to split it, and how long it will take."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special

from .._core.checks import arm_means, arm_sds, as_generator, one_risk, real_array, require, whole_number
from .._sequential.complexity import boundary, information_needed, time_and_weights
from .._sequential.divergences import Bernoulli, Divergence, Gaussian, checked_sd
from .._sequential.lift_tests import Bets, LiftTest, NormalMixture, Tilts
from .analyze import choose_test
from .arguments import check_lift_of_rate, one_lift, one_test
from .design import Design
from .lengths import MAX_OBSERVATIONS, OfLeader, OfPairs, Watcher, simulated_lengths

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

MAX_ARMS, MAX_RUNS = 100, 100_000


def plan(
    means: Any,
    sd: Any | None = None,
    *,
    delta: float = 0.05,
    power: float = 0.8,
    expected_lift: float | None = None,
    split: Any | str | None = None,
    num_runs: int = 1000,
    seed: int | PRNGKeyArray = 0,
    test: str | None = None,
    relative_lift: float | None = None,
    daily_traffic: float | None = None,
    control: int | None = None,
) -> Design:
    """Size an experiment from the means that are expected.

    `test`, and each argument after it, selects the mixture tests of `jb.analyze`. An experiment ends when it has a
    winner: with a `control`, any arm that beats it, and otherwise one that beats every other.

    Args:
        means: Each arm's rate; or with `sd`, its mean. With `relative_lift`, it is the control's alone.
        sd: For rewards that are not 0 or 1: one number, or one for each arm. They are simulated as Gaussian.
        delta: The risk of naming a wrong winner, or any winner of equal arms.
        power: The chance of finding the best arm, for the fixed horizon.
        expected_lift: What the normal mixture over the lift is tuned to. By default it is the best arm's least gap.
        split: Each arm's share, or "equal". By default it is the best split.
        num_runs: How many experiments to simulate. Each is looked at whenever it has grown by 0.5%.
        seed: An int or a JAX key.
        test: "mixture", or one of those tests by name, as for `jb.analyze`.
        relative_lift: The second arm's mean over the control's, less 1, such as 0.05 for 5%.
        daily_traffic: The observations that a day brings to all arms together.
        control: The control's place among the means, from 0. It matters only with more than two arms.

    Examples:
        >>> import jaxbandits as jb
        >>> design = jb.plan([0.0, 1.0], sd=[1.0, 3.0], num_runs=10)
        >>> design.best_split.round(2).tolist(), design.fixed_horizon
        ([0.25, 0.75], 127)
    """
    risk, runs = one_risk(delta), whole_number("num_runs", num_runs, high=MAX_RUNS)
    require(
        "power",
        chance := real_array("power", power, (0,), "one number"),
        lambda v: (v >= 0.5) & (v < 1),
        "from 0.5 to below 1",
    )
    mixture = any(given is not None for given in (test, relative_lift, daily_traffic, control))
    if mixture and expected_lift is not None:
        raise ValueError("The mixture tests take no expected_lift, since they adapt to the rewards; leave it out.")
    traffic = None if daily_traffic is None else float(real_array("daily_traffic", daily_traffic, (0,), "one number"))
    if traffic is not None and traffic <= 0:
        raise ValueError(f"daily_traffic is {traffic:g}, but it must be a positive number of observations.")
    family, centres = _arms(means if relative_lift is None else _lifted(means, relative_lift, sd is None), sd)
    whole_number("The number of arms", len(centres), 2, MAX_ARMS)
    goal = _finding_best(family, centres) if control is None else _beating_control(family, centres, control)
    shares = goal.split if split is None else _shares(split, len(centres))
    variances, needed = family._variance(centres), goal.needed
    gaps = np.abs(centres[goal.reference] - centres[needed])
    errors = (variances / shares)[needed] + (variances / shares)[goal.reference]
    lift = one_lift(expected_lift) or float(gaps.min())
    if sd is None and expected_lift is not None:
        check_lift_of_rate(lift)
    # With more arms, each pair is tested at its share of delta, and each rival may spoil its share of the power.
    z = -special.ndtri(risk / goal.num_pairs / 2) - special.ndtri((1 - chance) / len(gaps))
    size = float((z * z * errors / gaps**2).max())
    if size > MAX_OBSERVATIONS / 1e3:
        raise ValueError(
            f"Even one look would need {size:.2g} observations, past the limit of 1e11; expect a larger gap."
        )

    tests: list[Any]
    watchers: list[Watcher]
    if mixture:
        own_risk, stated = risk / goal.num_pairs, None if split is None else shares
        tests, others = (
            _mixtures(one_test(test), sd is None, split is not None, own_risk),
            set(range(len(centres))) - {goal.reference},
        )
        pairs = [{arm: own.between(goal.reference, arm, stated) for arm in sorted(others)} for own in tests]
        watchers = [OfPairs(own, goal.reference, control is not None, shares, own_risk, runs) for own in pairs]
        names = [own.name for own in tests]
    else:
        tests = [choose_test(family, None, None), choose_test(family, lift, None)]
        tests += [] if sd is None else [choose_test(None, None, None)]
        watchers = [OfLeader(own, risk, (runs, len(centres))) for own in tests]
        names = [own.name + ", known sds" * (sd is not None and not own.estimates_variances) for own in tests]
    lengths = simulated_lengths(watchers, centres, None if sd is None else variances, shares, runs, as_generator(seed))
    return Design(
        centres,
        risk,
        float(chance),
        lift,
        goal.split,
        shares,
        int(np.maximum(np.ceil(size * shares), 1).sum()),
        float(goal.time * information_needed(risk)),
        dict(zip(names, lengths, strict=True)),
        {name: own.guarantee().kind for name, own in zip(names, tests, strict=True)},
        traffic,
        None if control is None else goal.reference,
    )


class _Goal(NamedTuple):
    """What an experiment must show."""

    reference: int  # the arm with which the others are compared
    needed: np.ndarray  # the arms whose comparisons decide it
    num_pairs: int  # that share delta
    time: float  # T*, for the lower bound
    split: np.ndarray


def _finding_best(family: Divergence, means: np.ndarray) -> _Goal:
    best, size = boundary(means, 1)[0], len(means)
    return _Goal(
        best, np.delete(np.arange(size), best), size * (size - 1) // 2, *time_and_weights(family, means, best, None)
    )


def _beating_control(family: Divergence, means: np.ndarray, control: int) -> _Goal:
    """Of several arms, the control gets the square root of their number times the share of each (Dunnett 1955)."""
    others = np.delete(np.arange(len(means)), control := whole_number("control", control, 0, len(means) - 1))
    pair = np.array([control, rival := others[means[others].argmax()]])
    time, split = time_and_weights(family.of_arm(pair), means[pair], boundary(means[pair], 1)[0], None)
    shares = np.insert(np.ones(len(others)), control, len(others) ** 0.5) if len(others) > 1 else split[pair]
    return _Goal(
        control, pair[1:] if means[rival] > means[control] else others, len(others), time, shares / shares.sum()
    )


def _arms(means: Any, sd: Any | None) -> tuple[Divergence, np.ndarray]:
    centres = arm_means(means)
    if sd is not None:
        return Gaussian(checked_sd(arm_sds("sd", sd, len(centres)))), centres
    require("means", centres, lambda v: (v >= 0) & (v <= 1), "from 0 to 1 for Bernoulli arms")
    return Bernoulli(), centres


def _shares(split: Any | str, num_arms: int) -> np.ndarray:
    wanted = f'"equal", or a share for each of the {num_arms} arms'
    shares = (
        np.ones(num_arms)
        if isinstance(split, str) and split.lower() == "equal"
        else real_array("split", split, (1,), wanted)
    )
    if len(shares) != num_arms:
        raise ValueError(f"split has {len(shares)} entries, but it must be {wanted}.")
    require("split", shares, lambda v: v > 0, "positive")
    return shares / shares.sum()


def _lifted(means: Any, relative_lift: float, rate: bool) -> np.ndarray:
    base = real_array("means", means, (0, 1), "the control's mean alone, beside relative_lift").ravel()
    lift = real_array("relative_lift", relative_lift, (0,), "one number")
    if len(base) != 1:
        raise ValueError(
            f"relative_lift gives the second arm's mean, so means must be the control's alone, not {len(base)}."
        )
    require(
        "relative_lift", lift, lambda v: (v > -1) & (v != 0), "a fraction above -1 that is not 0, such as 0.05 for 5%"
    )
    if base[0] <= 0:
        raise ValueError(f"relative_lift needs a mean above zero, and means is {base[0]:g}; give both arms' means.")
    if rate and base[0] <= 1 < base[0] * (1 + lift):
        raise ValueError(
            f"relative_lift is {lift:g}, which takes the rate above 1; give a fraction, such as 0.05 for 5%."
        )
    return base[0] * np.array([1, 1 + lift])


def _mixtures(asked: str, binary: bool, stated: bool, risk: float) -> list[LiftTest]:
    """Those that `analyze` would choose. `stated` says whether it would be given the split."""
    if asked in ("tilts", "bets") and not binary:
        raise ValueError(f'test="{asked}" is planned for rates; leave out sd, or use test="mixture".')
    if asked == "normal" or not binary:
        return [NormalMixture(risk)]
    both: list[LiftTest] = [Tilts(), Bets()]
    return {"tilts": both[:1], "bets": both[1:], "mixture": both[: 1 + stated]}[asked]
