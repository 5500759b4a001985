"""Registers with the zoo as soon as ``rl_zoo3`` has been imported, which is before its scripts read ``--algo``.

The zoo has no plugin system, so ``hook.pth`` installs this at interpreter start. Until then it imports only modules
that Python has loaded anyway.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

SWITCH = "SB3_OPTIONS_NO_ZOO_HOOK"


def _register() -> None:
    try:
        from zoo_plugin import register

        register()
    except Exception as error:  # Whatever is wrong with us, the zoo's own algorithms must still run.
        print(f"sb3-options could not register with rl-zoo3: {error!r}. Set {SWITCH}=1 to stop it trying.", file=sys.stderr)


class _Loader:
    """Runs a module's own loader. Once the zoo is imported and none of our modules is half-imported, it registers.

    Our modules import the zoo, and registering imports them, so one that is imported first must be let finish.
    """

    _unfinished_imports = 0
    _is_due = False

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        _Loader._unfinished_imports += 1
        try:
            self._loader.exec_module(module)
        finally:
            _Loader._unfinished_imports -= 1
        _Loader._is_due |= module.__name__ == "rl_zoo3"
        if _Loader._is_due and not _Loader._unfinished_imports:
            _Loader._is_due = False
            _register()


class _Finder:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        is_watched = name == "rl_zoo3" or name.startswith("zoo_plugin.")
        if not is_watched or os.environ.get(SWITCH, "0") not in ("", "0"):
            return None
        for finder in sys.meta_path:
            spec = None if finder is self or not hasattr(finder, "find_spec") else finder.find_spec(name, path, target)
            if spec is not None:
                spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def install() -> None:
    """Watch for the import of ``rl_zoo3``."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
