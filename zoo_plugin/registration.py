"""Filling the zoo's tables. No file of the zoo's changes."""

import functools
import importlib.util

import rl_zoo3
from rl_zoo3 import hyperparams_opt
from stable_baselines3.common.base_class import BaseAlgorithm

import sb3_options
from zoo_plugin import manager, masking, search_spaces

ALGORITHMS: dict[str, type[BaseAlgorithm]] = {
    "vmoc": sb3_options.VMOC,
    "svqn": sb3_options.SVQN,
    "dsqn": sb3_options.DSQN,
    "drqn": sb3_options.DRQN,
    "adrqn": sb3_options.ADRQN,
    "sac_lstm": sb3_options.RecurrentSAC,
    "oc": sb3_options.OC,
    "ppoc": sb3_options.PPOC,
    "dac": sb3_options.DAC,
    "ahp": sb3_options.AHP,
    "iopg": sb3_options.IOPG,
    "mopg": sb3_options.MOPG,
    "dvrl": sb3_options.DVRL,
}


def register_all() -> None:
    """See :func:`zoo_plugin.register`. Importing ``sb3_options`` has registered our env ids."""
    if rl_zoo3.ALGOS.get("vmoc") is sb3_options.VMOC:
        return
    rl_zoo3.ALGOS.update(ALGORITHMS)
    for name in ALGORITHMS:
        hyperparams_opt.HYPERPARAMS_SAMPLER[name] = functools.partial(search_spaces.sample, name)  # type: ignore[assignment]
        hyperparams_opt.HYPERPARAMS_CONVERTER[name] = search_spaces.convert  # type: ignore[assignment]
    manager.extend(ALGORITHMS)
    masking.install()
    # The zoo imports the env packages that it knows of in the same way.
    if importlib.util.find_spec("popgym"):
        importlib.import_module("popgym")
