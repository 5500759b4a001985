"""Makes sb3-options' algorithms and environments known to rl-zoo3.

Python imports this package at every start, through ``hook.pth``, so its top level must import nothing.
"""

__all__ = ["register"]


def register() -> None:
    """Add our algorithms, search spaces and environments to the zoo. Calling it again does nothing.

    This happens by itself when ``rl_zoo3`` is imported, unless ``SB3_OPTIONS_NO_ZOO_HOOK`` is set.
    """
    # Importing the zoo may call this function through the hook, which must not find our modules half-imported.
    import rl_zoo3  # noqa: F401

    from zoo_plugin.registration import register_all

    register_all()
