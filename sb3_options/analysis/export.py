"""A policy as one ONNX step."""

import copy
import logging
import os
import warnings

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from sb3_options.common.algorithm import Algorithm
from sb3_options.common.policy import StatefulPolicy
from sb3_options.envs.extras import require
from sb3_options.support import normalizers
from sb3_options.support.files import atomic_write
from sb3_options.support.masks import has_masks
from sb3_options.support.spaces import join

#: The version of ONNX's operators in an exported file, whatever torch's default.
OPSET = 18


def _normalize(values: Tensor, mean: Tensor, std: Tensor, bound: float) -> Tensor:
    """As a ``VecNormalize``, and under a frame stack as both. Early in an episode the oldest frames are zeros, and stay so."""
    axis = next((axis for axis, size in enumerate(mean.shape, 1) if values.shape[axis] != size), None)
    if axis is None:
        return ((values - mean) / std).clamp(-bound, bound)
    frames, has_begun = [], th.zeros((), dtype=th.bool)
    for frame in values.split(mean.shape[axis - 1], axis):
        has_begun = has_begun | (frame != 0).flatten(1).any(1).view(-1, *[1] * mean.dim())
        frames.append(_normalize(frame, mean, std, bound) * has_begun)
    return th.cat([*frames[:-1], _normalize(frame, mean, std, bound)], axis)


class _Step(nn.Module):
    """``predict(deterministic=True)`` on tensors: the observation's parts, the state, ``episode_start``, and the controls."""

    def __init__(self, policy: StatefulPolicy, statistics: normalizers.Statistics, controls: list[str]) -> None:
        super().__init__()
        self.policy, self.controls = policy, controls
        self.initial = [th.as_tensor(part) for part in policy.initial_state(1)]
        self.statistics = {
            key: (th.tensor(mean).float(), th.tensor(std).float(), bound)
            for key, (mean, std, bound) in statistics.items()
            if key in policy.acting_layout.parts
        }

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy = self.policy
        observation = dict(zip(policy.acting_layout.parts, inputs, strict=False))
        *state, episode_start = inputs[len(observation) : len(observation) + len(self.initial) + 1]
        controls = dict(zip(self.controls, inputs[len(inputs) - len(self.controls) :], strict=True))
        for key, (mean, std, bound) in self.statistics.items():
            observation[key] = _normalize(observation[key].float(), mean, std, bound)
        state = [
            th.where(episode_start.reshape(-1, *[1] * (part.dim() - 1)), initial, part)
            for initial, part in zip(self.initial, state, strict=True)
        ]
        actions, next_state = policy.step(join(observation, policy.observation_space), tuple(state), True, **controls)
        actions = policy.head.to_env(actions)
        return actions.float() if actions.is_floating_point() else actions, *next_state


def export_onnx(
    model: BaseAlgorithm | StatefulPolicy,
    path: str | os.PathLike[str],
    *,
    vec_normalize: VecNormalize | None = None,
    action_masks: bool | None = None,
    option_input: bool = False,
) -> None:
    """Write one deterministic step of a model as an ONNX file, for any number of envs, normalisation included.

    The inputs are ``observation`` (or ``observation_<key>`` for each part; images channels first), ``state_0`` and so
    on, ``episode_start``, and perhaps ``action_masks``. The outputs are ``action``, and ``next_state_0`` and so on.
    Where ``episode_start`` is true, the state that is fed in does not matter.

    :param model: One of this package's models or policies.
    :param path: The file to write.
    :param vec_normalize: The ``VecNormalize`` that the model was trained with. By default that of the model's env, or else the
        one whose statistics were saved with the model.
    :param action_masks: Whether the step takes action masks. By default, if the model's env has them.
    :param option_input: Add the input ``option``: for each env the option to force, or -1 to let the agent choose.
    """
    require("onnxscript", "export")
    policy = model.policy if isinstance(model, BaseAlgorithm) else model
    if not isinstance(policy, StatefulPolicy):
        raise ValueError(f"export_onnx takes this package's models, not {type(model).__name__}. See SB3's guide to exporting.")
    if isinstance(model, Algorithm):
        model.follow_normalizer()
        action_masks = (model.env is not None and has_masks(model.env)) if action_masks is None else action_masks
    if action_masks and isinstance(policy.action_space, spaces.Box):
        raise ValueError(f"action_masks needs Discrete actions, not {policy.action_space}. Leave it out.")
    if getattr(policy, "fixed_options", None):
        raise ValueError("fixed_options are Python code, which an ONNX file cannot hold. Export a model without them.")
    if option_input and not hasattr(policy, "n_options"):
        raise ValueError(f"option_input needs a VMOC model or another with options, not {type(model).__name__}. Leave it out.")

    layout, n_envs = policy.acting_layout, 2
    prefix = "observation_" * isinstance(policy.observation_space, spaces.Dict | spaces.Tuple)
    states = {f"state_{index}": part for index, part in enumerate(policy.initial_state(n_envs))}
    inputs = {prefix + key: np.zeros((n_envs, *shape), layout.dtypes[key]) for key, shape in layout.shapes.items()}
    inputs |= states | {"episode_start": np.zeros(n_envs, bool)}
    if action_masks:
        inputs["action_masks"] = np.ones((n_envs, policy.head.size), bool)
    if option_input:
        inputs["option"] = np.zeros(n_envs, np.int64)

    controls = ["action_masks"] * bool(action_masks) + ["options"] * option_input
    statistics = policy.vec_normalize_statistics
    if vec_normalize is not None:
        statistics = normalizers.observation_statistics(vec_normalize, policy.observation_space)
    step = _Step(copy.deepcopy(policy).cpu().averaged(), normalizers.known(statistics, "The model"), controls).eval()
    levels = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript"))}
    # The exporter reports on its own internals, about which a user can do nothing.
    with th.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for logger in levels:
            logger.setLevel(logging.ERROR)
        try:
            program = th.onnx.export(
                step,
                tuple(map(th.as_tensor, inputs.values())),
                input_names=list(inputs),
                output_names=["action", *(f"next_{name}" for name in states)],
                dynamic_shapes={"inputs": tuple({0: th.export.Dim.DYNAMIC} for _ in inputs)},
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)
    assert program is not None
    exported = program.model_proto
    # The exporter notes where each node came from, with the paths of this machine's files.
    for node in exported.graph.node:
        del node.metadata_props[:]
    with atomic_write(path) as file:
        file.write(exported.SerializeToString())
