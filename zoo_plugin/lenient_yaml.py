"""Reading YAML as people type it."""

import re
from typing import Any

import yaml

_NUMBER = re.compile(r"^[-+]?(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][-+]?\d+)?$")


class _Loader(yaml.SafeLoader):
    """YAML 1.1, but ``3e-4`` is a number, ``010`` is ten, ``None`` is null, and a repeated key is an error."""

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        return to_number(self.construct_scalar(node))

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice; keep one", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _NUMBER, list("-+.0123456789"))
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(?:None|none|NONE)$"), list("nN"))
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)


def to_number(value: Any) -> Any:
    """The number that a text spells, or else the value as it is."""
    if not isinstance(value, str) or not _NUMBER.match(value):
        return value
    digits = value.replace("_", "")
    return int(digits) if digits.lstrip("+-").isdigit() else float(digits)


def load(path: str) -> Any:
    """The file's contents. It is opened as bytes, so that the YAML reader deals with a byte-order mark."""
    try:
        with open(path, "rb") as file:
            return yaml.load(file, _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise ValueError(f"It cannot be read: {error}") from error
