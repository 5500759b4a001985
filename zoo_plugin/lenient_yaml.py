"""Reading YAML as people type it, within limits that keep it quick."""

import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

import yaml

MAX_BYTES = 500_000
#: Keys, values, lists and mappings. Like the characters, they are counted again for each alias that repeats them.
MAX_ENTRIES = 20_000
MAX_CHARACTERS = 2_000_000
MAX_DEPTH = 50

_NUMBER = re.compile(r"^[-+]?(?:\d[\d_]*(?:\.[\d_]*)?|\.\d[\d_]*)(?:[eE][-+]?\d+)?$")
_TOO_LARGE = "with any aliases written out, it passes the limit of {:,} {}; simplify it"


def to_number(value: Any) -> Any:
    """The number that a text spells, or else the value as it is."""
    if not isinstance(value, str) or not _NUMBER.match(value):
        return value
    digits = value.replace("_", "")
    # A whole number beyond the range of floats becomes infinity, which the checks refuse by name.
    return int(digits) if digits.lstrip("+-").isdigit() and len(digits) < 300 else float(digits)


class _Loader(yaml.SafeLoader):
    """YAML 1.1, but ``3e-4`` is a number, ``010`` is ten, and ``None`` is null."""

    entries = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        # Parsing is slow, so a long file is refused before its end.
        self.entries += 1
        _refuse_if(self.entries > MAX_ENTRIES, _TOO_LARGE.format(MAX_ENTRIES, "entries"), self.peek_event())
        return super().compose_node(parent, index)


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _NUMBER, list("-+.0123456789"))
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(?:None|none|NONE)$"), list("nN"))
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: to_number(node.value))


def _refuse_if(is_wrong: bool, problem: str, node: Any) -> None:
    if is_wrong:
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _written_out(node: yaml.Node, parents: tuple[yaml.Node, ...] = ()) -> Iterator[yaml.Node]:
    """The node and all below it, once for each alias. It is lazy, as a few aliases can stand for more than memory holds."""
    _refuse_if(node in parents, "an alias stands inside its own anchor; move it out", node)
    _refuse_if(len(parents) == MAX_DEPTH, _TOO_LARGE.format(MAX_DEPTH, "levels of nesting"), node)
    yield node
    if isinstance(node, yaml.CollectionNode):
        for child in itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value:
            yield from _written_out(child, (*parents, node))


def _construct(root: yaml.Node, text_keys: bool) -> Any:
    """A document's values, if it is within the limits and repeats no key."""
    characters = 0
    for entries, node in enumerate(_written_out(root), 1):
        characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        _refuse_if(entries > MAX_ENTRIES, _TOO_LARGE.format(MAX_ENTRIES, "entries"), node)
        _refuse_if(characters > MAX_CHARACTERS, _TOO_LARGE.format(MAX_CHARACTERS, "characters"), node)
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                _refuse_if(key.value in seen, f"'{key.value}' is given twice; keep one", key)
                seen.add(key.value)
                key.tag = _Loader.DEFAULT_SCALAR_TAG if text_keys else key.tag
    return _Loader("").construct_document(root)


def load(path: str, text_keys: bool = False) -> Any:
    """The file's contents. It is opened as bytes, so that the YAML reader deals with a byte-order mark.

    :param text_keys: Read every key as text, for a file whose keys are names that the user chose.
    """
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise ValueError(f"It is larger than the limit of {MAX_BYTES:,} bytes. Split it into several files.")
        with open(path, "rb") as file:
            root = yaml.compose(file, _Loader)
        return root and _construct(root, text_keys)
    except RecursionError:
        raise ValueError(f"It cannot be read: {_TOO_LARGE.format(MAX_DEPTH, 'levels of nesting')}") from None
    except yaml.reader.ReaderError as error:
        raise ValueError(f"It is not plain UTF-8 text. Save it as that: {error}") from error
    except (yaml.scanner.ScannerError, yaml.parser.ParserError) as error:
        hint = "Check its brackets and quotes, indent with spaces only, and put an ordinary space after each colon."
        raise ValueError(f"It is not valid YAML: {error}\n{hint}") from error
    except (OSError, yaml.YAMLError) as error:
        raise ValueError(f"It cannot be read: {error}") from error
