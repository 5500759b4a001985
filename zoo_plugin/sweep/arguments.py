"""The arguments of the zoo's ``train`` script, in a form that can be merged and compared."""

import re
from collections.abc import Iterable

#: Each flag's values. A ``key:value`` flag is kept as one entry per key, under ``"--flag key"``.
Arguments = dict[str, list[str]]

_LONG_NAMES = {
    "-n": "--n-timesteps",
    "-conf": "--conf-file",
    "-params": "--hyperparams",
    "-tb": "--tensorboard-log",
    "-P": "--progress",
}
_KEYED = ("--hyperparams", "--env-kwargs", "--eval-env-kwargs")
#: The zoo's flags that a sweep cannot pass on, and what to do instead.
_REFUSED = {
    **dict.fromkeys(["--algo", "--env", "-f", "--log-folder"], "Give it to the sweep itself."),
    "--seed": "Use --seeds and --first-seed.",
    **dict.fromkeys(["-uuid", "--uuid"], "A sweep gives each run a folder of its own already."),
    **dict.fromkeys(["-optimize", "--optimize-hyperparameters", "--n-trials", "--max-total-trials"], "Use --trials."),
}
#: These do not change what a run learns, so they may differ when it is resumed.
_INCIDENTAL = ("--device", "--verbose", "--num-threads", "--tensorboard-log", "--log-interval", "--progress", "--vec-env")


def parse(words: Iterable[str]) -> Arguments:
    arguments: Arguments = {}
    flag = None
    for word in words:
        if re.match(r"--?[A-Za-z]", word):
            flag, *inline = word.split("=", 1)
            if flag in _REFUSED:
                raise ValueError(f"{flag} cannot be passed on to the zoo. {_REFUSED[flag]}")
            flag = _LONG_NAMES.get(flag, flag)
            if flag not in _KEYED:
                arguments[flag] = []
            if not inline:
                continue
            word = inline[0]
        if flag is None:
            raise ValueError(f"'{word}' follows no flag. Put it after the flag that it belongs to.")
        if flag in _KEYED:
            key, colon, value = word.partition(":")
            if not colon:
                raise ValueError(f"{flag} takes key:value pairs, not '{word}'. Write it like gamma:0.99.")
            arguments[f"{flag} {key}"] = [value]
        else:
            arguments[flag].append(_steps(word) if flag == "--n-timesteps" else word)
    return arguments


def _steps(word: str) -> str:
    try:
        if float(word).is_integer() and float(word) > 0:
            return str(int(float(word)))
    except ValueError:
        pass
    raise ValueError(f"-n {word} is not a number of steps. Give a whole number such as 3000 or 1e6.")


def words(arguments: Arguments) -> list[str]:
    """Undo :func:`parse`."""
    merged: Arguments = {}
    for name, values in arguments.items():
        flag, _, key = name.partition(" ")
        merged.setdefault(flag, []).extend([f"{key}:{values[0]}"] if key else values)
    return [word for flag, values in merged.items() for word in (flag, *values)]


def differences(old: Arguments, new: Arguments) -> list[str]:
    """A phrase for each change that would make it another run."""

    def shown(values: list[str] | None) -> str:
        return "not given" if values is None else " ".join(values) or "given"

    changed = [name for name in old | new if old.get(name) != new.get(name) and name not in _INCIDENTAL]
    return [f"{name} was {shown(old.get(name))} and is {shown(new.get(name))}" for name in changed]
