"""Handing one model's options to another."""

from typing import TYPE_CHECKING, Any

from sb3_options.support.spaces import parts
from sb3_options.vmoc.policies import MlpOptionPolicy

if TYPE_CHECKING:
    from sb3_options.vmoc.algorithm import VMOC


def load_options(model: "VMOC", donor: "VMOC") -> None:
    seen, shown = (list(parts(one.policy.option_space()).values()) for one in (donor, model))
    if seen != shown:
        raise ValueError(
            f"The options have observation_space={donor.policy.option_space()}. Build this model with the same, or "
            "name the keys that hold it with policy_kwargs=dict(option_keys=[...])."
        )
    for name in ("action_space", "n_options"):
        if getattr(donor, name) != getattr(model, name):
            raise ValueError(f"The options have {name}={getattr(donor, name)}. Build this model with the same.")
    # These decide the options' layers, so a new model that was not given them takes the donor's.
    undecided = [name for name in ("critic_type", "option_type") if model.policy_kwargs.get(name, "auto") == "auto"]
    kinds = {name: getattr(donor.policy, name) for name in undecided}
    if model._n_updates == 0 and any(getattr(model.policy, name) != kind for name, kind in kinds.items()):
        _rebuild(model, kinds)
    _copy_weights(model.policy, donor.policy)
    model._plan.was_loaded = True
    # A task with plentiful feedback leaves its skills untrained, and those are no use to the next.
    model._plan.has_ready_options |= donor._plan.has_ready_options or donor._plan.skill_updates > 0
    if model._plan.has_ready_options:
        # It bounds how long an option is held, until this task's own episodes are known.
        model._plan.longest_episode = model._plan.longest_episode or donor._plan.longest_episode
    model._apply_setting("freeze_options", model.freeze_options)


def _rebuild(model: "VMOC", layout: dict[str, Any]) -> None:
    before, model.policy_layout = model.policy_layout, layout
    try:
        model._setup_model()
    except ValueError:
        model.policy_layout = before
        model._setup_model()
        raise


def _copy_weights(policy: MlpOptionPolicy, donor: MlpOptionPolicy) -> None:
    """With skills, the donor's option 0 is left out if it saw other observations."""
    with_controller = policy.skills is None or donor.observation_space == policy.observation_space
    ours, theirs = (
        (one._controller_state() if with_controller else {})
        | ({} if one.skills is None else one.skills.state_dict(prefix="skills."))
        for one in (policy, donor)
    )
    shapes = [{name: value.shape for name, value in state.items()} for state in (ours, theirs)]
    if shapes[0] != shapes[1] or policy.activation_fn is not donor.activation_fn:
        raise ValueError(
            f"The options have net_arch={donor.net_arch}, embedding_dim={donor.embedding_dim}, "
            f"option_type={donor.option_type!r}, critic_type={donor.critic_type!r}, {donor.activation_fn.__name__}, "
            f"normalize_observations={donor.normalize_observations}, subtract_background={donor.subtract_background} "
            f"and a {donor.features_extractor_class.__name__}. Build this model with the same policy_kwargs."
        )
    policy.load_state_dict(theirs, strict=False)
