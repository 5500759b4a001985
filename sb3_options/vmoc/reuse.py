"""Handing one policy's options to another, which then see their inputs as they did in training."""

from typing import Any

import numpy as np
import torch as th

from sb3_options.networks.normalization import Preprocessor
from sb3_options.support import normalizers
from sb3_options.support.normalizers import Statistics
from sb3_options.support.spaces import parts
from sb3_options.vmoc.policies import MlpOptionPolicy


def check_fit(policy: MlpOptionPolicy, donor: MlpOptionPolicy) -> None:
    if list(parts(donor.option_space()).values()) != list(parts(policy.option_space()).values()):
        raise ValueError(
            f"The options have observation_space={donor.option_space()}. Build this model with the same, or "
            "name the keys that hold it with policy_kwargs=dict(option_keys=[...])."
        )
    for name in ("action_space", "n_options"):
        if getattr(donor, name) != getattr(policy, name):
            raise ValueError(f"The options have {name}={getattr(donor, name)}. Build this model with the same.")


def copy_options(policy: MlpOptionPolicy, donor: MlpOptionPolicy) -> None:
    """With skills, the donor's option 0 is left out if it saw other observations."""
    with_controller = policy.skills is None or donor.observation_space == policy.observation_space
    ours, theirs = (one.option_state(with_controller) for one in (policy, donor))
    shapes = [{name: value.shape for name, value in state.items()} for state in (ours, theirs)]
    if shapes[0] != shapes[1] or policy.activation_fn is not donor.activation_fn:
        raise ValueError(
            f"The options have net_arch={donor.net_arch}, embedding_dim={donor.embedding_dim}, "
            f"option_type={donor.option_type!r}, critic_type={donor.critic_type!r}, {donor.activation_fn.__name__}, "
            f"normalize_observations={donor.normalize_observations}, subtract_background={donor.subtract_background} "
            f"and a {donor.features_extractor_class.__name__}. Build this model with the same policy_kwargs."
        )
    given = normalizers.known(donor.vec_normalize_statistics, "The model with the options")
    wanted = normalizers.known(policy.vec_normalize_statistics, "This model")
    pairs = list(zip(*(one.preprocessors(with_controller) for one in (policy, donor)), strict=True))
    renamed = [
        {key: given[old] for key, old in zip(own.keys, other.keys, strict=True) if old in given} for own, other in pairs
    ]
    for (own, _), statistics in zip(pairs, renamed, strict=True):
        for key in {*statistics, *wanted} & set(own.keys) - set(own.standardizers()):
            moments = zip(statistics.get(key, (None,)), wanted.get(key, (None,)), strict=False)
            if not all(np.array_equal(np.asarray(theirs), np.asarray(ours)) for theirs, ours in moments):
                raise ValueError(f"The options saw '{key}' through another VecNormalize, or none. Give this model the same.")

    # The average comes with the weights, so it is not to start again from them.
    policy.upkeep.begin_training()
    for name, value in ours.items():
        value.data.copy_(theirs[name])
    for (own, _), statistics in zip(pairs, renamed, strict=True):
        for key, step in own.standardizers().items():
            if key in statistics and step.center.count == 0:
                step.count_as_standard(statistics[key][2])
        change_units(own, statistics, wanted)
    policy.upkeep.check_averages()


def change_units(preprocessor: Preprocessor, given: Statistics, wanted: Statistics) -> None:
    """Keep the preprocessor's results as they are, though a ``VecNormalize`` before it has other statistics now."""
    step: Any
    for key, step in preprocessor.standardizers().items():
        if key in {*given, *wanted} and step.center.count > 0:
            (mean, std), (new_mean, new_std) = (
                normalizers.moments(one, key, step.center.mean.shape) for one in (given, wanted)
            )
            step.change_units(
                *(th.tensor(value).to(step.center.mean) for value in (std / new_std, (mean - new_mean) / new_std))
            )
