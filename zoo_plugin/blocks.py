"""Checks on a block of hyperparameters, for what the zoo would crash on or misread before an algorithm sees it."""

from typing import Any

import rl_zoo3
from rl_zoo3 import exp_manager
from rl_zoo3.utils import get_class_by_name

from sb3_options.common import settings
from sb3_options.support import checks
from zoo_plugin import tuning
from zoo_plugin.lenient_yaml import to_number


def evaluated(name: str, value: Any) -> Any:
    """What the zoo will make of a value. It evaluates a text as Python, in its experiment manager's namespace."""
    try:
        return eval(value, dict(vars(exp_manager))) if isinstance(value, str) else value
    except Exception as error:
        raise checks.refuse(name, value, f"Python that the zoo can evaluate ({type(error).__name__}: {error})") from error


def _keywords(name: str, value: Any) -> Any:
    if not isinstance(evaluated(name, value), dict):
        raise checks.refuse(name, value, 'a mapping, or Python such as "dict(key=1)"')
    return value


def _normalize(name: str, value: Any) -> Any:
    if isinstance(value, bool):
        return value
    if not isinstance(value, str | dict) or (isinstance(value, str) and value.isalpha()):
        raise checks.refuse(name, value, "true or false without quotes, or a mapping of VecNormalize's arguments")
    return _keywords(name, value)


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise checks.refuse(name, value, "a Minari dataset's id, or a file's path")
    return value


def _learning_rate(name: str, value: Any) -> Any:
    if isinstance(value, str) and value.lower().startswith("lin_") and not isinstance(to_number(value[4:]), str):
        return "lin_" + value[4:].replace("_", "")
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise checks.refuse(name, value, "a number such as 3e-4, or a decaying one such as lin_3e-4")
    return value


def entries(value: Any) -> list[tuple[Any, Any]]:
    """The (class or name, arguments) pairs of a list of wrappers or callbacks, in any form that the zoo takes."""
    items = [] if value is None else value if isinstance(value, list) else [value]
    mappings: list[dict[Any, Any]] = [item if isinstance(item, dict) else {item: {}} for item in items]
    return [pair for mapping in mappings for pair in mapping.items()]


def _classes(name: str, value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict) and [type(arguments) for arguments in item.values()] != [dict] for item in items):
        raise checks.refuse(name, value, "a list of class names, each with any arguments indented beneath it")
    for path, _ in entries(value):
        try:
            if isinstance(path, str):
                get_class_by_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise checks.refuse(name, path, f"the full name of a class that can be imported ({error})") from error
    return value


def _policy(name: str, value: Any) -> Any:
    return _classes(name, value) if isinstance(value, str) and "." in value else value


def _expression(name: str, value: Any) -> Any:
    evaluated(name, value)
    return value


def _mapping(name: str, value: Any) -> Any:
    if not isinstance(value, dict):
        raise checks.refuse(name, value, "indented 'key: value' lines")
    return value


def count_up_to(limit: int) -> checks.Rule:
    """A whole number from 1 to ``limit``."""

    def rule(name: str, value: Any) -> int:
        count = checks.whole(1)(name, value)
        if count > limit:
            raise checks.refuse(name, value, f"at most {limit:,}")
        return count

    return rule


#: The keys that the zoo takes for itself.
ZOO_RULES: dict[str, checks.Rule] = {
    "n_timesteps": count_up_to(10**12),
    "n_envs": count_up_to(16_384),
    "frame_stack": count_up_to(1_024),
    "noise_type": checks.choice("normal", "ornstein-uhlenbeck"),
    "noise_std": checks.number(),
    "normalize": _normalize,
    **dict.fromkeys(["env_wrapper", "vec_env_wrapper", "callback"], _classes),
    "env_kwargs": _mapping,
    "monitor_kwargs": _keywords,
}
#: The keys that we add, which the manager takes out of a block.
OWN_RULES: dict[str, checks.Rule] = {"search": tuning.check_ranges, "demonstrations": _text}
#: The algorithm's arguments that the zoo converts from text before it passes them on.
_CONVERTED_RULES: dict[str, checks.Rule] = {
    "policy": _policy,
    **dict.fromkeys(["learning_rate", "clip_range"], _learning_rate),
    "replay_buffer_class": _expression,
    **dict.fromkeys(["policy_kwargs", "replay_buffer_kwargs"], checks.optional(_keywords)),
}
#: The arguments that the zoo passes from its command line.
_COMMAND_LINE_FLAGS = {
    "env": "--env",
    "seed": "--seed",
    "verbose": "--verbose",
    "device": "--device",
    "tensorboard_log": "-tb",
}


def check_block(block: dict[str, Any], algo: str) -> dict[str, Any]:
    """The block with each value in its usual type. Its texts are evaluated as Python, as the zoo will do."""
    for key in block.keys() & _COMMAND_LINE_FLAGS.keys():
        raise ValueError(f"'{key}' is set on the command line. Remove it, and pass {_COMMAND_LINE_FLAGS[key]}.")
    arguments = set(checks.argument_names(rl_zoo3.ALGOS[algo])) - {*_COMMAND_LINE_FLAGS, "_init_setup_model"}
    checks.check_names("setting", block, arguments | {*ZOO_RULES, *OWN_RULES})
    block = {key: to_number(value) for key, value in block.items()}
    rules = ZOO_RULES | OWN_RULES | _CONVERTED_RULES
    if str(block.get("learning_rate")).lower() == "auto":
        rules["learning_rate"] = settings.declared(rl_zoo3.ALGOS[algo])["learning_rate"].rule
    for key, rule in rules.items():
        if key in block:
            block[key] = rule(key, block[key])
    checks.check_names("setting under 'search'", block.get("search", ()), arguments - {"policy", "policy_kwargs"})
    for name, entry in block.get("search", {}).items():
        for value in tuning.ends(entry):
            settings.declared(rl_zoo3.ALGOS[algo])[name].rule(f"search.{name}", value)
    if not isinstance(block.get("policy"), str | type):
        raise ValueError("'policy' is missing. Add one, such as 'policy: MlpPolicy'.")
    if "buffer_size" not in arguments and (unusable := sorted({"demonstrations", "noise_type"} & set(block))):
        raise ValueError(f"'{unusable[0]}' needs an off-policy algorithm, which {algo} is not. Remove it.")
    if "n_timesteps" not in block:
        raise ValueError("'n_timesteps' is missing. Add it, or pass -n.")
    if ("noise_type" in block) != ("noise_std" in block):
        raise ValueError("'noise_type' and 'noise_std' go together. Give both or neither.")
    return block
