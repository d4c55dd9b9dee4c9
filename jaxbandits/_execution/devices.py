"""Playing several chunks at once: on the cores of one CPU, or sharded over devices and hosts.

The host's logic stays on one thread, and is the same on every host. It hands a team one part for each chunk.
"""

import abc
import functools
import numbers
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from .._core.checks import is_key, whole_number
from .._numerics import backend
from .options import jit_loop, lowering_options
from .program_cache import Executable, cached

T = TypeVar("T")
Devices = Literal["all"] | int | Sequence[Any] | None
Step = Callable[..., tuple[Any, ...]]


class Team(abc.ABC):
    """What plays the chunks.

    Attributes:
        size: How many it plays at once.
        device: One of this host's devices, to size a chunk by.
    """

    size: int
    device: Any

    @property
    def on_cpu(self) -> bool:
        return backend.is_cpu(self.device.platform)

    @abc.abstractmethod
    def share(self, tree: T) -> T:
        """A copy for every chunk to read."""

    @abc.abstractmethod
    def scatter(self, parts: Sequence[Any]) -> Any:
        """Hand out up to `size` trees of NumPy arrays, of one shape."""

    @abc.abstractmethod
    def call(self, step: Step, shared: tuple[Any, ...], *scattered: Any, spent: int = 0) -> tuple[Any, ...]:
        """`step(*shared, *parts)` for each chunk. Each of its outputs stays scattered.

        The last `spent` parts are donated, so that the outputs can take their memory. They cannot be read again.
        """

    @abc.abstractmethod
    def gather(self, scattered: Any) -> list[Any]:
        """Each chunk's part, in NumPy arrays. Any surplus at the end repeats the last."""

    def least(self, values: Any) -> np.ndarray:
        """The minimum over the hosts, so that all take the same decision."""
        return np.asarray(values)

    def check_same(self, digest: bytes) -> None:
        """Refuse to mix the runs of hosts that were given different studies."""
        mine = np.frombuffer(digest, np.uint8).astype(np.int32)
        low, minus_high = self.least([mine, -mine])
        if (low != -minus_high).any():
            raise ValueError("The hosts were given different studies; give each the same numbers, seed and options.")


class OneDevice(Team):
    """A CPU is one device to JAX, which would split each small kernel. A chunk for each core scales far better."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self.size = num_cores() if self.on_cpu else 1

    def share(self, tree: T) -> T:
        return jax.device_put(tree, self.device)

    def scatter(self, parts: Sequence[Any]) -> Any:
        return self.share(list(parts))  # like the outputs that take their places, or the step would compile twice

    def call(self, step: Step, shared: tuple[Any, ...], *scattered: Any, spent: int = 0) -> tuple[Any, ...]:
        jobs = [(*shared, *parts) for parts in zip(*scattered, strict=True)]
        return tuple(map(list, zip(*_run(step, jobs, self.device, spent), strict=True)))

    def gather(self, scattered: Any) -> list[Any]:
        return jax.tree.map(np.asarray, scattered)


class Shards(Team):
    """A chunk for each device, under `shard_map`. Every scattered array has the devices on a new first axis."""

    def __init__(self, devices: Sequence[Any]) -> None:
        self._mesh, self.size = Mesh(np.array(devices), ("chunks",), (AxisType.Auto,)), len(devices)
        self.device = self._mesh.local_devices[0]

    def _put(self, array: Any, *axes: str) -> jax.Array:
        sharding = NamedSharding(self._mesh, PartitionSpec(*axes))
        if is_key(array):
            data = self._put(jax.random.key_data(array), *axes)
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))
        array = np.asarray(array)
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

    def share(self, tree: T) -> T:
        return jax.tree.map(self._put, tree)

    def scatter(self, parts: Sequence[Any]) -> Any:
        padded = [*parts, *[parts[-1]] * (self.size - len(parts))]
        return jax.tree.map(lambda *leaves: self._put(np.stack(leaves), "chunks"), *padded)

    def call(self, step: Step, shared: tuple[Any, ...], *scattered: Any, spent: int = 0) -> tuple[Any, ...]:
        return _run(sharded(step, self._mesh), [(shared, *scattered)], self.device, spent, True)[0]

    def gather(self, scattered: Any) -> list[Any]:
        if self._mesh.is_multi_process:
            scattered = multihost_utils.process_allgather(scattered, tiled=True)
        whole = jax.device_get(scattered)
        return [jax.tree.map(lambda leaf, index=index: leaf[index], whole) for index in range(self.size)]

    def least(self, values: Any) -> np.ndarray:
        values = np.asarray(values)
        return multihost_utils.process_allgather(values).min(0) if self._mesh.is_multi_process else values


def num_cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_team(devices: Devices) -> Team:
    """Check `devices`."""
    chosen: Any = devices
    if devices is None:
        default = jax.config.jax_default_device  # type: ignore[attr-defined]
        chosen = [default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]]
    elif isinstance(devices, numbers.Number) or (isinstance(devices, str) and devices == "all"):
        count = jax.device_count() if devices == "all" else whole_number("devices", devices)
        if count > jax.device_count():
            raise ValueError(
                f"devices is {count}, but JAX sees only {jax.device_count()}; use fewer. "
                "A CPU is one device, and all its cores are used anyway."
            )
        chosen = jax.devices()[:count]
    elif isinstance(devices, jax.Device):
        chosen = [devices]
    if not isinstance(chosen, list | tuple | np.ndarray) or not all(isinstance(d, jax.Device) for d in chosen):
        raise TypeError(f'devices must be "all", a number, or a list from jax.devices(), not {devices!r}.')
    if len(set(chosen)) < max(len(chosen), 1) or len({device.platform for device in chosen}) > 1:
        raise ValueError("devices must hold at least one device, each once, and all of one kind.")
    hosts = {device.process_index for device in chosen}
    if hosts not in ({jax.process_index()}, set(range(jax.process_count()))):
        raise ValueError("devices leaves out some hosts; give devices of every host, or only of this one.")
    return OneDevice(chosen[0]) if len(chosen) == 1 else Shards(list(chosen))


@functools.cache
def sharded(step: Step, mesh: Any) -> Any:
    def on_one(shared: tuple[Any, ...], parts: tuple[Any, ...]) -> tuple[Any, ...]:
        return jax.tree.map(lambda leaf: leaf[None], step(*shared, *jax.tree.map(lambda leaf: leaf[0], parts)))

    @functools.wraps(step)
    def on_all(shared: tuple[Any, ...], *parts: Any) -> tuple[Any, ...]:
        whole, split = PartitionSpec(), PartitionSpec("chunks")
        each = jax.shard_map(on_one, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False)
        return each(shared, parts)

    del on_all.__wrapped__  # or JAX would look for the donated arguments in the step's signature
    return on_all


@functools.cache
def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "jaxbandits")


def _run(function: Any, jobs: list[tuple[Any, ...]], device: Any, spent: int, is_sharded: bool = False) -> list[Any]:
    """This thread traces, since NumPyro's handlers are not thread-safe. Others compile and run, so Ctrl-C is heard."""
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return [function(*job) for job in jobs]
    threads, double = _threads(num_cores()), jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def like_caller(work: Callable[..., T], *args: Any) -> T:
        with jax.enable_x64(double):
            return jax.block_until_ready(work(*args))

    def build() -> Executable:
        traced = jit_loop(function, device.platform, tuple(range(len(jobs[0]) - spent, len(jobs[0])))).trace(*jobs[0])
        with jax.default_device(device):  # JAX would not reuse a trace that was made outside this block
            lowered = traced.lower(**lowering_options(device.platform, is_sharded))
        return Executable(threads.submit(like_caller, lowered.compile).result(), device)

    compiled = cached(function, jobs[0], device, build).compiled
    return list(threads.map(lambda job: like_caller(compiled, *job), jobs))
