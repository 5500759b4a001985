"""What a call did, apart from the numbers in its inputs. Calls with equal outlines can stand in for each other."""

from typing import Any

from torch import Tensor

from sb3_options.accelerate.recording.arena import Call, block_of


def outline(calls: list[Call], inputs: list[Any]) -> list[Any]:
    """The kernels and their arguments. A tensor is named by where it came from, or if it is a constant, by its values.

    :param inputs: The tensors that a replay reads afresh.
    """
    origins: dict[int, Any] = {block_of(tensor): index for index, tensor in enumerate(inputs) if isinstance(tensor, Tensor)}

    def describe(value: Any, is_result: bool = False) -> Any:
        if isinstance(value, list | tuple | dict):
            return [describe(item, is_result) for item in (value.values() if isinstance(value, dict) else value)]
        if not isinstance(value, Tensor):
            return value
        block = block_of(value)
        if block not in origins:
            origins[block] = ("result", len(origins)) if is_result else value.numpy().tobytes()
        return origins[block], value.shape, value.stride(), value.storage_offset()

    return [(call.operator, describe(call.args), describe(call.kwargs), describe(call.result, True)) for call in calls]
