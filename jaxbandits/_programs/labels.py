"""Labels: what is proved of how a value depends on the latents and on a row's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .curves import WHOLE_LINE, Curve

# Whose latents a value uses, were a given axis of a given site to run over the arms. An int is an axis of
# the value along which element k uses only arm k's.
PULLED, MIXED = "pulled", "mixed"
Owner = int | str
SiteAxis = tuple[str, int]


class Input(NamedTuple):
    """Data or a hyperparameter, which a site of the same name must not be taken for."""

    name: str


ARM, REWARD = Input("arm"), Input("reward")
WHOLE_REWARD, BOOLEAN_REWARD = Input("reward as int"), Input("reward as bool")


@dataclass(frozen=True)
class Label:
    """What is proved about one value, whatever the inputs."""

    latents: frozenset[str] = frozenset()  # the latent sites it may depend on
    inputs: frozenset[str] = frozenset()  # likewise for data and hyperparameters
    copy: str | Input | None = None  # each element is an element of this site or input
    branches: bool = False  # latents reach it through a `where`, whose other branch may be NaN
    blocker: str | None = None  # the operation that stopped it being affine in the latents
    power: float | None = None  # it is homogeneous of this degree in its one latent site
    owners: Mapping[SiteAxis, Owner] = field(default_factory=dict)
    literal: float | None = None  # every element is this number
    arm_columns: frozenset[int] = frozenset()  # the places on its last axis that hold the row's arm
    curve: Curve = field(default_factory=Curve)
    inner_inputs: frozenset[str] = frozenset()  # those that enter other than through an overall factor

    @property
    def affine(self) -> bool:
        return self.blocker is None

    @property
    def uses_row(self) -> bool:
        """Whether it may depend on the features or the outcomes."""
        return any(name == "x" or name.startswith("outcome ") for name in self.inputs)

    def tests_for_nan(self, name: str) -> bool:
        """Whether it may ask if something that is made from this input is NaN."""
        return f"tested {name}" in self.inputs

    @property
    def link(self) -> str | None:
        return self.curve.link


def latent_label(
    name: str, shape: Sequence[int], num_arms: int | None, span: tuple[float, float] = WHOLE_LINE
) -> Label:
    owners = {(name, axis): axis for axis, size in enumerate(shape) if size == num_arms}
    curve = Curve.within(span, single=True, monotone=True)
    return Label(latents=frozenset({name}), copy=name, power=1.0, owners=owners, curve=curve)


def input_label(name: str) -> Label:
    return Label(inputs=frozenset({name}), copy=Input(name))


ELEMENTWISE = set(
    "abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp "  # noqa: SIM905
    "convert_element_type copy copy_p cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt "
    "igamma igammac integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or pow rem "
    "round rsqrt select_n sign sin sinh sqrt square stop_gradient sub tan tanh xor".split()
)
