"""Pickles of older formats, which name classes by where they were. ``torch.load`` takes this as its ``pickle_module``."""

import base64
import io
import pickle
from contextlib import suppress
from typing import Any

from torch import nn

from sb3_options.upgrade.arguments import added_policy_arguments
from sb3_options.upgrade.weights import upgrade_weights

_MOVED = {
    "sb3_options.baselines.policies": "sb3_options.svqn.recurrent_policy",
    "sb3_options.recurrent.policy": "sb3_options.svqn.recurrent_policy",
    "sb3_options.recurrent.buffer": "sb3_options.svqn.buffer",
    "sb3_options.common.spaces": "sb3_options.support.spaces",
    "sb3_options.skills.plan": "sb3_options.vmoc.skills.plan",
    "sb3_options.skills.fixed": "sb3_options.vmoc.skills.fixed",
}


class _Part(nn.Module):
    """Stands in for an internal class of a policy that was pickled whole. Only its weights are read."""


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("sb3_options."):
            return super().find_class(module, name)
        with suppress(ImportError, AttributeError):
            return super().find_class(_MOVED.get(module, module), name)
        return _Part


def load(file: Any, **options: Any) -> Any:
    return Unpickler(file, **options).load()


def old_objects(data: dict[str, Any], replaced: dict[str, Any]) -> dict[str, Any]:
    """The pickled entries of a saved model's JSON that name this package, but for the ``replaced`` ones."""
    pickles = {
        key: base64.b64decode(item[":serialized:"])
        for key, item in data.items()
        if isinstance(item, dict) and ":serialized:" in item
    }
    return {key: load(io.BytesIO(item)) for key, item in pickles.items() if b"sb3_options" in item and key not in replaced}


def rebuilt(pickled: Any, arguments: dict[str, Any]) -> Any:
    """A policy of today, from one of format 2 that was pickled whole, as a fixed option's was."""
    weights = pickled.state_dict()
    policy = type(pickled)(**added_policy_arguments(type(pickled), 2, weights) | arguments)
    policy.load_state_dict(upgrade_weights(weights, 2, policy))
    return policy
