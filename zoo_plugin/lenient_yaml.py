"""Reading YAML as people type it, within limits that keep it quick."""

import os
import re
from typing import IO, Any, NamedTuple

import yaml

MAX_BYTES = 500_000
#: Keys, values, lists and mappings. Like the characters, they are counted again for each alias that repeats them.
MAX_ENTRIES = 20_000
MAX_CHARACTERS = 2_000_000
MAX_DEPTH = 50

_NUMBER = re.compile(r"^[-+]?(?:\d[\d_]*(?:\.[\d_]*)?|\.\d[\d_]*)(?:[eE][-+]?\d+)?$")


class _Size(NamedTuple):
    """How much a node holds once its aliases are written out."""

    entries: int
    characters: int
    depth: int


def _refusal(problem: str, mark: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _LimitedLoader(yaml.SafeLoader):
    """Stops reading as soon as a limit is passed. A few lines of aliases can stand for more values than memory holds."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self._sizes: dict[yaml.Node, _Size] = {}
        self._entries = self._characters = self._depth = 0

    def _count(self, size: _Size, mark: Any) -> None:
        self._entries += size.entries
        self._characters += size.characters
        for kind, amount, limit in (
            ("entries", self._entries, MAX_ENTRIES),
            ("characters", self._characters, MAX_CHARACTERS),
            ("levels of nesting", self._depth + size.depth, MAX_DEPTH),
        ):
            if amount > limit:
                raise _refusal(f"with any aliases written out, it passes the limit of {limit:,} {kind}; simplify it", mark)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            node: Any = super().compose_node(parent, index)
            if node not in self._sizes:
                raise _refusal(f"the alias *{event.anchor} stands inside its own anchor; move it out", event.start_mark)
            self._count(self._sizes[node], event.start_mark)
            return node
        entries, characters = self._entries, self._characters
        self._count(_Size(1, len(getattr(event, "value", "")), 1), event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        depth = 1 + max((self._sizes[child].depth for child in _children(node)), default=0)
        self._sizes[node] = _Size(self._entries - entries, self._characters - characters, depth)
        return node


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


class _Loader(_LimitedLoader):
    """YAML 1.1, but ``3e-4`` is a number, ``010`` is ten, ``None`` is null, and a repeated key is an error."""

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        return to_number(self.construct_scalar(node))

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise _refusal(f"'{key.value}' is given twice; keep one", key.start_mark)
                seen.add(key.value)
        return node


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _NUMBER, list("-+.0123456789"))
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(?:None|none|NONE)$"), list("nN"))
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)


class _TextKeysLoader(_Loader):
    """Keys such as ``None``, ``off`` and ``1e-3`` stay as they were typed."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG
        return node


def to_number(value: Any) -> Any:
    """The number that a text spells, or else the value as it is."""
    if not isinstance(value, str) or not _NUMBER.match(value):
        return value
    digits = value.replace("_", "")
    # A whole number beyond the range of floats becomes infinity, which the checks refuse by name.
    return int(digits) if digits.lstrip("+-").isdigit() and len(digits) < 300 else float(digits)


def load(path: str, text_keys: bool = False) -> Any:
    """The file's contents. It is opened as bytes, so that the YAML reader deals with a byte-order mark.

    :param text_keys: Read every key as text, for a file whose keys are names that the user chose.
    """
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise ValueError(f"It is larger than the limit of {MAX_BYTES:,} bytes. Split it into several files.")
        with open(path, "rb") as file:
            return yaml.load(file, _TextKeysLoader if text_keys else _Loader)
    except yaml.reader.ReaderError as error:
        raise ValueError(f"It is not plain UTF-8 text. Save it as that: {error}") from error
    except (yaml.scanner.ScannerError, yaml.parser.ParserError) as error:
        hint = "Check its brackets and quotes, indent with spaces only, and put an ordinary space after each colon."
        raise ValueError(f"It is not valid YAML: {error}\n{hint}") from error
    except (OSError, yaml.YAMLError) as error:
        raise ValueError(f"It cannot be read: {error}") from error
