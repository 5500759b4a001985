"""Rules for settings. A rule takes a name and a value, and returns the value in its usual type or raises."""

import difflib
import inspect
import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np

Rule = Callable[[str, Any], Any]


def refuse(name: str, value: Any, wanted: str) -> ValueError:
    """The error for a setting that breaks its rule."""
    return ValueError(f"{name}={value!r} is not valid: it must be {wanted}.")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def whole(minimum: int, maximum: float = math.inf) -> Rule:
    """A whole number, which may be written as a float such as ``1e6``."""

    def rule(name: str, value: Any) -> int:
        if not _is_number(value) or value != int(value) or not minimum <= value <= maximum:
            limits = f"{minimum} or more" if maximum == math.inf else f"from {minimum} to {maximum:,}"
            raise refuse(name, value, f"a whole number, {limits}")
        return int(value)

    return rule


def number(low: float = 0.0, high: float = math.inf, above: bool = False) -> Rule:
    """A finite number from ``low`` to ``high``. With ``above``, not ``low`` itself."""

    def rule(name: str, value: Any) -> float:
        if not _is_number(value) or not low <= value <= high or (above and value == low):
            limits = [f"{'above' if above else 'at least'} {low:g}"] * (low > -math.inf)
            limits += [f"at most {high:g}"] * (high < math.inf)
            raise refuse(name, value, ", ".join(["a finite number", *limits]))
        return float(value)

    return rule


def flag(name: str, value: Any) -> bool:
    """``True`` or ``False``. The text ``"false"`` would count as true, so it is refused."""
    if not isinstance(value, bool | np.bool_):
        raise refuse(name, value, "True or False")
    return bool(value)


def choice(*options: str) -> Rule:
    """One of a few words, in any letter case."""

    def rule(name: str, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in options:
            raise refuse(name, value, " or ".join(map(repr, options)))
        return value.lower()

    return rule


def optional(inner: Rule) -> Rule:
    """``None``, or whatever ``inner`` allows."""
    return lambda name, value: None if value is None else inner(name, value)


def auto_or(inner: Rule) -> Rule:
    """``"auto"``, or whatever ``inner`` allows."""
    return lambda name, value: choice("auto")(name, value) if isinstance(value, str) else inner(name, value)


def coefficient(name: str, value: Any) -> float | str:
    """A weight that is fixed or tuned: a number, ``"auto"``, or ``"auto_0.1"``."""
    try:
        if not isinstance(value, str):
            return number()(name, value)
        word, separator, start = value.lower().partition("_")
        choice("auto")(name, word)
        if separator:
            number(above=True)(name, float(start))
        return value.lower()
    except ValueError:
        raise refuse(name, value, "a number of at least 0, 'auto', or 'auto_0.1' to tune from 0.1") from None


#: The width of a layer. One weight matrix of the widest takes a gigabyte.
width = whole(1, 16_384)
_DEEPEST = 100


def widths(name: str, value: Any) -> list[int]:
    """The widths of a network's hidden layers."""
    if not isinstance(value, list | tuple):
        raise refuse(name, value, "a list of layer widths, such as [256, 256]")
    if len(value) > _DEEPEST:
        raise ValueError(f"{name} has {len(value):,} layers. Give it at most {_DEEPEST}.")
    return [width(f"{name}[{index}]", layer) for index, layer in enumerate(value)]


def architecture(value: Any, defaults: dict[str, list[int]]) -> dict[str, list[int]]:
    """Read SB3's forms of ``net_arch``: a list for the first two keys of ``defaults``, or a dict with some of them."""
    if value is None:
        value = {}
    elif not isinstance(value, dict):
        value = dict.fromkeys(list(defaults)[:2], widths("net_arch", value))
    check_names("net_arch key", value, defaults)
    return {key: widths(f"net_arch['{key}']", value.get(key, default)) for key, default in defaults.items()}


def check_names(kind: str, names: Iterable[Any], known: Iterable[str]) -> None:
    """Refuse a name that is not among ``known``, suggesting the nearest."""
    by_lower_case = {name.lower(): name for name in known}
    for name in names:
        if name not in by_lower_case.values():
            nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
            hint = f"Did you mean '{by_lower_case[nearest[0]]}'? " if nearest else ""
            raise ValueError(f"Unknown {kind} {name!r}. {hint}The choices are: {', '.join(sorted(by_lower_case.values()))}.")


def check_call(name: str, arguments: Any, target: type) -> None:
    """Refuse keyword arguments that ``target`` does not take after its first, or that are not a dict."""
    try:
        inspect.signature(target).bind_partial(None, **({} if arguments is None else arguments))
    except TypeError as error:
        raise refuse(name, arguments, f"a dict of {target.__name__}'s arguments ({error})") from None


def argument_names(cls: type) -> list[str]:
    """The keyword arguments of a class, with those that its ``**kwargs`` pass on to its bases."""
    names: list[str] = []
    for base in cls.__mro__:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names += [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in names]
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return names
