"""Planning an experiment: how to split it, and how long it will take."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from .._core.checks import arm_means, arm_sds, as_generator, real_array, require, whole_number
from .._sequential.ab_tests import COUNT, Test
from .._sequential.complexity import boundary, information_needed, time_and_weights
from .._sequential.divergences import Bernoulli, Divergence, Gaussian, checked_sd
from .._sequential.standings import decided
from .analyze import check_lift_of_rate, choose_test, one_lift, one_risk

if TYPE_CHECKING:
    import pandas as pd
    from jaxtyping import PRNGKeyArray

MAX_ARMS, MAX_RUNS = 100, 100_000
_MAX_OBSERVATIONS = 1e14
_GROWTH = 1.005  # between looks


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The sizes of an experiment, in observations of all arms together.

    Attributes:
        means: The expected means.
        best_split: The shares w* that find the best arm soonest.
        split: The shares for which the sizes are given.
        fixed_horizon: The size of a two-sided z-test that is looked at once, with the given `power`.
        lower_bound: No test that names a wrong winner with risk at most delta takes fewer on average.
        lengths: For each sequential test of `jb.analyze`, by name, the length of each simulated experiment.
        guarantees: The kind of each.
    """

    means: np.ndarray
    delta: float
    power: float
    expected_lift: float
    best_split: np.ndarray
    split: np.ndarray
    fixed_horizon: int
    lower_bound: float
    lengths: dict[str, np.ndarray]
    guarantees: dict[str, str]

    def summary(self) -> pd.DataFrame:
        """A row for each approach. `at_power` is the size by which that share of experiments has a verdict."""
        import pandas as pd

        rows: dict[str, dict[str, Any]] = {
            "lower bound, at any split": {"guarantee": "", "mean": self.lower_bound},
            "fixed horizon, one look": {
                "guarantee": "asymptotic",
                "mean": self.fixed_horizon,
                "at_power": self.fixed_horizon,
            },
        }
        for name, lengths in self.lengths.items():
            points = np.quantile(lengths, [0.05, 0.5, self.power, 0.95])
            own = {"mean": lengths.mean(), "stderr": lengths.std() / len(lengths) ** 0.5}
            rows[name] = (
                {"guarantee": self.guarantees[name]}
                | own
                | dict(zip(("q05", "median", "at_power", "q95"), points, strict=True))
            )
        columns = ["guarantee", "mean", "stderr", "q05", "median", "at_power", "q95"]
        return pd.DataFrame.from_dict(rows, orient="index").reindex(columns=columns).rename_axis("approach")

    def __repr__(self) -> str:
        def listed(shares: np.ndarray) -> str:
            return ", ".join(f"{share:.1%}" for share in shares)

        table = self.summary().rename_axis(None).rename(columns={"at_power": f"q{100 * self.power:.0f} (power)"})
        used = "" if np.array_equal(self.split, self.best_split) else f"; the sizes are for {listed(self.split)}"
        return (
            f"Means {', '.join(f'{mean:.15g}' for mean in self.means)}; delta {self.delta:g}.\n"
            f"Best split: {listed(self.best_split)}{used}.\n"
            f"Observations in all. The last rows are sequential tests, over {len(next(iter(self.lengths.values()))):,} "
            f"simulated experiments; the mixture expects a lift of {self.expected_lift:.4g}.\n\n"
            + table.to_string(float_format="{:,.0f}".format, na_rep="")
        )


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
) -> Design:
    """Size an experiment from the means that are expected.

    Args:
        means: Each arm's rate; or with `sd`, its mean.
        sd: For rewards that are not 0 or 1: one number, or one for each arm. They are simulated as Gaussian.
        delta: The risk of naming a wrong winner, or any winner of equal arms.
        power: The chance of finding the best arm, for the fixed horizon.
        expected_lift: What the mixture test is tuned to. By default it is the gap between the best two arms.
        split: Each arm's share, or "equal". By default it is the best split.
        num_runs: How many experiments to simulate. Each is looked at whenever it has grown by 0.5%.
        seed: An int or a JAX key.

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
    family, centres = _arms(means, sd)
    whole_number("The number of arms", len(centres), 2, MAX_ARMS)
    best = boundary(centres, 1)[0]
    time, best_split = time_and_weights(family, centres, best, None)
    shares = best_split if split is None else _shares(split, len(centres))
    variances, others = family._variance(centres), np.arange(len(centres)) != best
    gaps, errors = centres[best] - centres[others], (variances / shares)[others] + variances[best] / shares[best]
    lift = one_lift(expected_lift) or float(gaps.min())
    if sd is None and expected_lift is not None:
        check_lift_of_rate(lift)
    # With more arms, each pair is tested at its share of delta, and each rival may spoil its share of the power.
    z = -special.ndtri(risk / len(centres) / len(gaps)) - special.ndtri((1 - chance) / len(gaps))
    size = float((z * z * errors / gaps**2).max())
    if size > _MAX_OBSERVATIONS / 1e3:
        raise ValueError(
            f"Even one look would need {size:.2g} observations, past the limit of 1e11; expect a larger gap."
        )

    tests = [choose_test(family, None, None), choose_test(family, lift, None)]
    tests += [] if sd is None else [choose_test(None, None, None)]
    lengths = _simulate(tests, risk, centres, None if sd is None else variances, shares, runs, as_generator(seed))
    names = [test.name + ", known sds" * (sd is not None and not test.estimates_variances) for test in tests]
    return Design(
        centres,
        risk,
        float(chance),
        lift,
        best_split,
        shares,
        int(np.maximum(np.ceil(size * shares), 1).sum()),
        float(time * information_needed(risk)),
        dict(zip(names, lengths, strict=True)),
        {name: test.guarantee().kind for name, test in zip(names, tests, strict=True)},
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


def _simulate(
    tests: list[Test],
    delta: float,
    means: np.ndarray,
    variances: Any,
    shares: np.ndarray,
    num_runs: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """`[tests, runs]`. The totals between two looks are drawn at once, so the cost is in the log of the length."""
    shape = num_runs, len(means)
    totals, present = np.zeros((*shape, 4)), np.ones(len(means), bool)
    lengths, size, centre = (
        np.zeros((len(tests), num_runs)),
        1,
        round(means @ shares) if variances is None else means.max(),
    )
    while not lengths.all():
        size = math.ceil(size * _GROWTH)
        if size > _MAX_OBSERVATIONS:
            raise ValueError(
                "Some experiments would never end; give an expected_lift nearer the gap, or another split."
            )
        more = np.ceil(size * shares) - totals[0, :, COUNT]
        if variances is None:
            total = rng.binomial(more.astype(np.int64), means, shape) - centre * more
            squares = unusual = np.abs(total)
        else:
            total, unusual = rng.normal(more * (means - centre), np.sqrt(more * variances), shape), more
            squares = total**2 / np.maximum(more, 1) + rng.gamma(np.maximum(more - 1, 0) / 2, 2 * variances, shape)
        totals += np.stack(np.broadcast_arrays(more, total, squares, unusual), -1)
        for test, found in zip(tests, lengths, strict=True):
            if len(going := np.flatnonzero(found == 0)):
                seen = totals[going] if test.centred else totals[going] + totals[0, :, :1] * [0, centre, 0, 0]
                found[going[decided(test, delta, seen, present)]] = totals[0, :, COUNT].sum()
    return lengths
