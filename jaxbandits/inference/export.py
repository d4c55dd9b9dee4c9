"""Handing draws to ArviZ, which is an extra."""

from typing import Any

import numpy as np

from .._programs.execute import Latents
from .._programs.program import Program


def as_inference_data(program: Program, latents: Latents, values: Any) -> Any:
    """One chain. An axis that is proved to run over the arms is named `arm`."""
    try:
        import arviz
    except ImportError:
        raise ImportError("to_arviz needs ArviZ; install it, or jaxbandits with its `arviz` extra.") from None
    structure = program.structure
    dims = {
        name: [
            "arm" if axis == structure.arm_axes.get(name) else f"{name}_dim_{axis}" for axis in range(draws.ndim - 1)
        ]
        for name, draws in latents.items()
    }
    draws = {name: np.asarray(value)[None] for name, value in latents.items()}
    if values is not None:
        draws["mean_reward"], dims["mean_reward"] = np.asarray(values)[None], ["arm"]
    # Since its version 1, a slash would start a group of the tree.
    draws, dims = (
        {name.replace("/", "."): part for name, part in draws.items()},
        {name.replace("/", "."): [dim.replace("/", ".") for dim in part] for name, part in dims.items()},
    )
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(posterior=draws, dims=dims)
    return arviz.from_dict({"posterior": draws}, dims=dims)
