"""The hook that SB3's callbacks lack: a call when an exception ends ``learn``."""

from collections.abc import Callable
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

#: What the loop of ``learn`` calls, both on-policy and off-policy.
_LOOP_METHODS = ("collect_rollouts", "dump_logs", "train")
_ADDED_ATTRIBUTES = (*_LOOP_METHODS, "_excluded_save_params")


class ErrorHook:
    """Wraps the methods of one model's training loop, so that ``on_error`` sees an exception before it leaves ``learn``."""

    def __init__(self, model: BaseAlgorithm, on_error: Callable[[BaseException], None]) -> None:
        self._model, self._on_error = model, on_error
        self._replaced = {name: vars(model)[name] for name in _ADDED_ATTRIBUTES if name in vars(model)}
        # SB3 saves every attribute of a model that is not excluded.
        excluded = [*model._excluded_save_params(), *_ADDED_ATTRIBUTES]
        wrappers = {name: self._wrap(getattr(model, name)) for name in _LOOP_METHODS}
        vars(model).update(wrappers, _excluded_save_params=excluded.copy)

    def _wrap(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return method(*args, **kwargs)
            except BaseException as error:
                self._on_error(error)
                raise

        return wrapper

    def close(self) -> None:
        """Leave the model as it was."""
        for name in _ADDED_ATTRIBUTES:
            vars(self._model).pop(name, None)
        vars(self._model).update(self._replaced)
