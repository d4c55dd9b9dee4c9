"""Each arm's sufficient statistics, which take the place of the history where the likelihood has them."""

import dataclasses
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Int

from ..._core.round import Row
from ..._numerics.sums import Sum
from ..._programs.density import Density
from ..._programs.execute import blank
from ..._programs.pools import FORMS, Pool, on_own_scale, untransformed
from ..._programs.program import Program
from ..._programs.sufficiency import prove_sufficient
from ..rows import Rows
from .history import History, block_among


class Moments(NamedTuple):
    """Of each arm's rewards."""

    size: Int[Array, "K"]
    mean: Sum
    scatter: Sum  # the sum of the rewards' divergences from the mean

    def add(self, program: Program, arm: Array, reward: Array) -> "Moments":
        """Welford's update, which holds for any Bregman divergence and adds no negative term."""
        run = program.run(blank, arm, None)
        value, divergence = on_own_scale(run, reward), FORMS[type(untransformed(run)[0])].divergence
        count, old, scatter = jax.tree.map(lambda whole: whole[arm], self)
        gap = value - old.value - old.error
        new = old.add(step := gap / (count + 1))
        if divergence:
            rise = count * divergence(old.value, new.value, -step) + divergence(value, new.value, gap - step)
            scatter = scatter.add(jnp.where(count > 0, rise, 0))
        return jax.tree.map(lambda whole, part: whole.at[arm].set(part), self, Moments(count + 1, new, scatter))

    def pool(self) -> Pool:
        return Pool(*self.mean, self.scatter.value / jnp.maximum(self.size, 1))


class Statistics(eqx.Module):
    """It has the members of a `History` that do not read single rows, and never runs out of room.

    The three summaries are `Moments`, or else counts of each value, with one more for impossible rewards.
    """

    total: Any = eqx.field(repr=False)
    earlier: Any = eqx.field(repr=False)  # of the rows before the present update
    recent: Any = eqx.field(repr=False)  # of those in it
    latest: Rows = eqx.field(repr=False)  # each block's last row
    sizes: Int[Array, "B"]
    num_rows: Int[Array, ""]
    checksum: Array  # by which an agent's file knows the rows, since sums of floats vary between machines
    values: range | None = eqx.field(static=True, repr=False)

    @classmethod
    def empty(cls, num_blocks: int, num_arms: int, values: range | None) -> "Statistics":
        none: Any = Moments(jnp.zeros(num_arms, jnp.int32), *[Sum.of(jnp.zeros(num_arms))] * 2)
        if values is not None:
            none = jnp.zeros((num_arms, len(values) + 1), jnp.int32)
        blocks = jnp.zeros(num_blocks, jnp.int32)
        latest = Rows(blocks, None, jnp.zeros(num_blocks))
        return cls(none, none, none, latest, blocks, jnp.int32(0), jnp.uint32(0), values)

    @property
    def overflow(self) -> Int[Array, ""]:
        return jnp.zeros_like(self.num_rows)

    def block_of(self, arm: Array) -> Int[Array, ""]:
        return block_among(len(self.sizes), arm)

    def newest(self, block: Array) -> Row:
        return self.latest.at(block)

    def extended(self, num_rows: int) -> Self:
        return self

    def before_update(self) -> Self:
        """The same, with every row so far counted as earlier."""
        return dataclasses.replace(self, earlier=self.total, recent=jax.tree.map(jnp.zeros_like, self.recent))

    def append(self, program: Program, arm: Array, reward: Array) -> Self:
        arm, reward = jnp.asarray(arm, jnp.int32), jnp.asarray(reward, float)

        def add(summary: Any) -> Any:
            if self.values is None:
                return summary.add(program, arm, reward)
            known = (reward >= self.values.start) & (reward < self.values.stop) & (reward % 1 == 0)
            place = jnp.where(known, reward - self.values.start, len(self.values)).astype(jnp.int32)
            return summary.at[arm, place].add(1)

        mine = jnp.arange(len(self.sizes)) == self.block_of(arm)
        bits = lax.bitcast_convert_type(reward.astype(jnp.float32), jnp.uint32)
        return dataclasses.replace(
            self,
            total=add(self.total),
            recent=add(self.recent),
            latest=jax.tree.map(lambda new, old: jnp.where(mine, new, old), Rows(arm, None, reward), self.latest),
            sizes=self.sizes + mine,
            num_rows=self.num_rows + 1,
            checksum=(self.checksum ^ (self.checksum >> 15) ^ bits) * 16777619 + arm.astype(jnp.uint32) + 1,
        )

    def append_rows(self, program: Program, rows: Rows, count: ArrayLike) -> Self:
        return lax.fori_loop(0, count, lambda row, now: now.append(program, *rows.at(row)[::2]), self)

    def entries(self, block: Array, num_new: Array, *, only_new: bool, apart: bool) -> tuple[Rows, Array, Array]:
        """Rows that stand for a block's, with their counts, many of them 0, and their counts as new.

        The new rows are none, all, or those of the present update. Unless they are to be kept `apart`, they are pooled
        with the others, which is cheaper and rounds less.
        """
        num_arms = len(jax.tree.leaves(self.total)[0])
        arms = (block[None] if len(self.sizes) > 1 else jnp.arange(num_arms)).astype(jnp.int32)
        total, earlier, recent = jax.tree.map(lambda whole: whole[arms], (self.total, self.earlier, self.recent))

        def chosen(if_none: Array, if_all: Array, otherwise: Array) -> Array:
            return jnp.where(num_new == 0, if_none, jnp.where(num_new == self.sizes[block], if_all, otherwise))

        none = jax.tree.map(jnp.zeros_like, total)
        new, old = jax.tree.map(chosen, none, total, recent), jax.tree.map(chosen, total, none, earlier)
        if self.values is not None:
            rewards = jnp.tile(jnp.array([*self.values, jnp.nan], float), len(arms))
            rows = Rows(jnp.repeat(arms, total.shape[1]), None, rewards)
            return rows, (new if only_new else total).ravel(), new.ravel()
        parts = [new] if only_new else [new, old] if apart else [total]
        whole = jax.tree.map(lambda *columns: jnp.concatenate(columns), *parts)
        new_counts = jnp.pad(new.size, (0, len(whole.size) - len(arms)))
        return Rows(jnp.tile(arms, len(parts)), None, whole.pool()), whole.size, new_counts


Memory = History | Statistics


def empty_memory(density: Density) -> Memory:
    """Statistics where they are proved to be enough, and otherwise a history."""
    program = density.program
    if isinstance(found := prove_sufficient(program), str):
        return History.empty(density.num_blocks, program.num_features)
    return Statistics.empty(density.num_blocks, program.num_arms or 1, found.values)
