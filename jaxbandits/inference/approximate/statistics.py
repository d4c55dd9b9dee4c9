"""Sufficient statistics, which take the place of the history where the likelihood has them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from ..._core.round import Row
from ..._numerics.choice import either
from ..._numerics.sums import Sum
from ..._programs.density import Density
from ..._programs.execute import Execution, blank
from ..._programs.pools import FORMS, Growth, Pool, on_own_scale, row_gain, untransformed
from ..._programs.program import Program
from ..._programs.sufficiency import Sufficient, place_of, prove_sufficient
from ..rows import Rows
from .ageing import LEAST_COUNT, faded
from .history import History, block_among


class Moments(NamedTuple):
    """Of each slot's rewards."""

    size: Array  # whole numbers, but under a discount
    mean: Sum
    scatter: Sum  # the sum of the rewards' divergences from the mean, or of their amounts
    gains: Sum

    def add(self, slot: Array, run: Execution, reward: Array, value: Array, amount: Array | None) -> "Moments":
        """Welford's update, which holds for any Bregman divergence and adds no negative term."""
        divergence = FORMS[type(untransformed(run)[0])].divergence
        count, old, scatter, gains = jax.tree.map(lambda whole: whole[slot], self)
        gains = gains.add(row_gain(run, reward, Growth(count.astype(float), old, scatter.value, value, amount)))
        gap = value - old.value - old.error
        new = old.add(step := gap / (count + 1))
        if divergence:
            rise = count * divergence(old.value, new.value, -step) + divergence(value, new.value, gap - step)
            scatter = scatter.add(jnp.where(count > 0, rise, 0))
        elif amount is not None:
            scatter = scatter.add(amount)
        return jax.tree.map(lambda whole, part: whole.at[slot].set(part), self, Moments(count + 1, new, scatter, gains))

    def pool(self, has_amounts: bool) -> Pool:
        average = self.scatter.value / (size := jnp.where(self.size > 0, self.size, 1))
        return Pool(*self.mean, average, average if has_amounts else None, self.gains.value / size)


class Examples(NamedTuple):
    """The features of each slot's first row with any exposure, which stand for those of all its rows."""

    x: Float[Array, "S d"]
    log_exposure: Float[Array, "S"]

    def after(self, slot: Array, x: Array, log_exposure: Array) -> tuple["Examples", Array]:
        """With the row's exposure over its example's."""
        old = Examples(self.x[slot], self.log_exposure[slot])
        new = either(old.log_exposure == -jnp.inf, Examples(x, log_exposure), old)
        ratio = jnp.where(log_exposure == -jnp.inf, 0, jnp.exp(log_exposure - new.log_exposure))
        return Examples(self.x.at[slot].set(new.x), self.log_exposure.at[slot].set(new.log_exposure)), ratio


class Statistics(eqx.Module):
    """It has the members of a `History` that do not read single rows, and never runs out of room.

    A slot is an arm's rows in one cell. The three summaries are `Moments`, or else counts of each value, with one more
    for impossible rewards.
    """

    total: Any = eqx.field(repr=False)
    earlier: Any = eqx.field(repr=False)  # of the rows before the present update
    recent: Any = eqx.field(repr=False)  # of those in it
    examples: Examples | None = eqx.field(repr=False)
    latest: Rows = eqx.field(repr=False)  # each block's last row
    sizes: Int[Array, "B"]
    num_rows: Int[Array, ""]
    checksum: Array  # by which an agent's file knows the rows, since sums of floats vary between machines
    form: Sufficient = eqx.field(static=True, repr=False)

    @classmethod
    def empty(cls, num_blocks: int, program: Program, form: Sufficient) -> "Statistics":
        num_slots, width = (program.num_arms or 1) * form.num_cells, program.num_features
        none: Any = Moments(jnp.zeros(num_slots, jnp.int32), *[Sum.of(jnp.zeros(num_slots))] * 3)
        if form.values is not None:
            none = jnp.zeros((num_slots, len(form.values) + 1), jnp.int32)
        blocks = jnp.zeros(num_blocks, jnp.int32)
        examples = (
            None if width is None else Examples(jnp.zeros((num_slots, width)), jnp.full(num_slots, -jnp.inf, float))
        )
        latest = Rows(blocks, None if width is None else jnp.zeros((num_blocks, width)), jnp.zeros(num_blocks))
        return cls(none, none, none, examples, latest, blocks, jnp.int32(0), jnp.uint32(0), form)

    @property
    def overflow(self) -> Int[Array, ""]:
        return jnp.zeros_like(self.num_rows)

    def block_of(self, arm: Array) -> Int[Array, ""]:
        return block_among(len(self.sizes), arm)

    def newest(self, block: Array) -> Row:
        return self.latest.at(block)

    def extended(self, num_rows: int) -> Self:
        return self

    def _each_summary(self, change: Callable[[Any], Any]) -> Self:
        return dataclasses.replace(
            self, total=change(self.total), earlier=change(self.earlier), recent=change(self.recent)
        )

    def forgetful(self, loss: Array) -> Self:
        return self._each_summary(functools.partial(jax.tree.map, lambda part: part.astype(float)))

    def aged(self, loss: Array) -> Self:
        def change(summary: Any) -> Any:
            counts = summary.size if isinstance(summary, Moments) else summary
            counts = jnp.where(kept := counts > LEAST_COUNT, counts - loss * counts, 0)
            if not isinstance(summary, Moments):
                return counts
            return Moments(counts, summary.mean, faded(summary.scatter, loss, kept), faded(summary.gains, loss, kept))

        return self._each_summary(change)

    def before_update(self) -> Self:
        """The same, with every row so far counted as earlier."""
        return dataclasses.replace(self, earlier=self.total, recent=jax.tree.map(jnp.zeros_like, self.recent))

    def append(self, program: Program, arm: Array, x: Array | None, reward: Array) -> Self:
        arm, reward, values = jnp.asarray(arm, jnp.int32), jnp.asarray(reward, float), self.form.values
        slot, examples, amount = arm if program.num_arms else jnp.int32(0), self.examples, None
        x = None if examples is None else jnp.asarray(x, float)
        if examples is not None and x is not None:
            place = place_of(program, values is None, arm, x)
            assert not isinstance(place, str)
            slot = slot * self.form.num_cells + place.cell.value
            examples, ratio = examples.after(slot, x, place.log_exposure)
            amount = ratio if place.amount else None
        if values is None:
            value = on_own_scale(run := program.run(blank, arm, x), reward)
            if self.form.amount == "trials":
                amount = run.reward_parameter("total_count")[0] - value
            elif amount is not None:
                value = jnp.where((amount > 0) | (value == 0), value, jnp.nan)

        def add(summary: Any) -> Any:
            if values is None:
                return summary.add(slot, run, reward, value, amount)
            known = (reward >= values.start) & (reward < values.stop) & (reward % 1 == 0)
            return summary.at[slot, jnp.where(known, reward - values.start, len(values)).astype(jnp.int32)].add(1)

        def with_row(column: Array, new: Array) -> Array:
            return jnp.where(mine.reshape(-1, *[1] * new.ndim), new, column)

        mine, bits = jnp.arange(len(self.sizes)) == self.block_of(arm), _bits(reward)
        if x is not None:
            bits += (_bits(x) * (2 * jnp.arange(len(x), dtype=jnp.uint32) + 3)).sum(dtype=jnp.uint32)
        return dataclasses.replace(
            self,
            total=add(self.total),
            recent=add(self.recent),
            examples=examples,
            latest=jax.tree.map(with_row, self.latest, Rows(arm, x, reward)),
            sizes=self.sizes + mine,
            num_rows=self.num_rows + 1,
            checksum=(self.checksum ^ (self.checksum >> 15) ^ bits) * 16777619 + arm.astype(jnp.uint32) + 1,
        )

    def append_rows(self, program: Program, rows: Rows, count: ArrayLike) -> Self:
        return lax.fori_loop(0, count, lambda row, now: now.append(program, *rows.at(row)), self)

    def entries(self, block: Array, num_new: Array, *, only_new: bool, apart: bool) -> tuple[Rows, Array, Array]:
        """Rows that stand for a block's, with their counts, many of them 0, and their counts as new.

        The new rows are none, all, or those of the present update. Unless they are to be kept `apart`, they are pooled
        with the others, which is cheaper and rounds less.
        """
        count, values = len(jax.tree.leaves(self.total)[0]) // len(self.sizes), self.form.values
        slots = (self.block_of(block) * count + jnp.arange(count)).astype(jnp.int32)
        total, earlier, recent = jax.tree.map(lambda whole: whole[slots], (self.total, self.earlier, self.recent))

        def rows_at(slots: Array, rewards: Any) -> Rows:
            return Rows(slots // self.form.num_cells, self.examples and self.examples.x[slots], rewards)

        def chosen(if_none: Array, if_all: Array, otherwise: Array) -> Array:
            return jnp.where(num_new == 0, if_none, jnp.where(num_new == self.sizes[block], if_all, otherwise))

        none = jax.tree.map(jnp.zeros_like, total)
        new, old = jax.tree.map(chosen, none, total, recent), jax.tree.map(chosen, total, none, earlier)
        if values is not None:
            rows = rows_at(jnp.repeat(slots, total.shape[1]), jnp.tile(jnp.array([*values, jnp.nan], float), count))
            return rows, (new if only_new else total).ravel(), new.ravel()
        parts = [new] if only_new else [new, old] if apart else [total]
        whole = jax.tree.map(lambda *columns: jnp.concatenate(columns), *parts)
        new_counts = jnp.pad(new.size, (0, len(whole.size) - count))
        return rows_at(jnp.tile(slots, len(parts)), whole.pool(bool(self.form.amount))), whole.size, new_counts


def _bits(numbers: Array) -> Array:
    return lax.bitcast_convert_type(numbers.astype(jnp.float32), jnp.uint32)


Memory = History | Statistics


def empty_memory(density: Density) -> Memory:
    """Statistics where they are proved to be enough, and otherwise a history."""
    program = density.program
    if isinstance(found := prove_sufficient(program), str):
        return History.empty(density.num_blocks, program.num_features, program.layout)
    return Statistics.empty(density.num_blocks, program, found)
