"""Refusing a model that breaks the convention by what depends on what."""

from typing import Any

from .labelling import Reading
from .labels import BOOLEAN_REWARD, REWARD, WHOLE_REWARD, Label
from .model import Model, ModelError
from .structure import BERNOULLIS, OutcomeStructure, SiteStructure, outcomes_among

DATA = frozenset({"arm", "x", "reward"})


def check_dependence(
    model: Model,
    num_arms: int | None,
    reading: Reading,
    latents: dict[str, SiteStructure],
    reward: SiteStructure,
    outcomes: dict[str, OutcomeStructure],
) -> None:
    def refuse(problem: str) -> ModelError:
        return ModelError(f"The model {model.name} breaks the convention: {problem}.")

    value, observed = reading.outputs["value"], reading.outputs["observed"]
    if problem := _misused_outcome(reading.outputs, latents, outcomes):
        raise refuse(problem)
    if not outcomes and not _is_itself(observed, reward):
        raise refuse(
            "it observes something other than `reward` itself; write obs=reward, and transform the distribution"
        )
    for site in latents.values():
        if used := sorted(site.log_prob.inputs & DATA):
            raise refuse(f"the prior of `{site.name}` depends on `{used[0]}`; a prior must not look at the data")
    if any("reward" in label.inputs for label in (value, *reward.parameters.values())):
        raise refuse("the reward's distribution depends on the reward itself; use `reward` only as obs=reward")
    if num_arms is not None and reading.shortest_arm_axis < num_arms:
        raise refuse(
            f"it indexes an array of length {reading.shortest_arm_axis} by arm, but there are {num_arms} arms; "
            "size it with `num_arms`"
        )
    if not value.latents:
        raise refuse(
            f"the mean of its {reward.family.__name__} reward is undefined or uses no latent; "
            'give an action\'s value with numpyro.deterministic("mean_reward", ...)'
        )
    if not value.inputs & DATA and num_arms != 1:
        raise refuse("its expected reward depends on neither `arm` nor `x`, so every action would tie; use one of them")


def _is_itself(observed: Label, site: SiteStructure) -> bool:
    return observed.copy in (REWARD, *[WHOLE_REWARD] * site.discrete, *[BOOLEAN_REWARD] * (site.family in BERNOULLIS))


def _misused_outcome(
    labels: dict[str, Any], latents: dict[str, SiteStructure], outcomes: dict[str, OutcomeStructure]
) -> str | None:
    names = list(outcomes)
    for place, (name, outcome) in enumerate(outcomes.items()):
        observed, mask = labels["observed"][name], labels["masks"][name]
        if not _is_itself(observed, outcome.site) or outcomes_among(observed.inputs, names) != (name,):
            return f"it observes something other than `{name}` itself; write obs={name}, and transform the distribution"
        later = outcomes_among(outcome.site.log_prob.inputs, names[place:])
        if later := later or outcomes_among(mask.inputs, names[place + 1 :]):
            return f"the distribution of `{name}` depends on `{later[0]}`; it may use only the outcomes before it"
        if mask.latents:
            return f"the mask of `{name}` depends on `{min(mask.latents)}`; it may use only the row, and no latent"
    for what, label in {"mean_reward": labels["value"], **{n: site.log_prob for n, site in latents.items()}}.items():
        if used := outcomes_among(label.inputs, names):
            return f"`{what}` depends on the outcome `{used[0]}`; compute it from the latents"
    if (tallied := labels.get("tallied")) is not None and tallied.latents:
        return f"its reward depends on the latent `{min(tallied.latents)}`; compute it from the outcomes"
    return None
