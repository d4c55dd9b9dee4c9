"""The parameters of the two posteriors for which some policies have exact forms."""

from typing import NamedTuple

from jaxtyping import Array, Float


class BetaArms(NamedTuple):
    """Independent Bernoulli arms, each with a Beta(alpha, beta) law on its mean."""

    alpha: Float[Array, "K"]
    beta: Float[Array, "K"]

    @property
    def mean(self) -> Float[Array, "K"]:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> Float[Array, "K"]:
        total = self.alpha + self.beta
        return (self.alpha / total) * (self.beta / total) / (total + 1)


class NormalArms(NamedTuple):
    """Independent Gaussian arms with known noise, each with a normal law on its mean."""

    mean: Float[Array, "K"]
    variance: Float[Array, "K"]
    noise_variance: Float[Array, "K"]
