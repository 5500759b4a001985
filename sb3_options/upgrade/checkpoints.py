"""What older checkpoints do not say, such as the defaults of the release that wrote format 1."""

from typing import Any

from sb3_options.support import checks
from sb3_options.upgrade import arguments

_SHARED_SETTINGS = {
    "buffer_size": 1_000_000,
    "learning_starts": 1000,
    "gamma": 0.99,
    "gradient_steps": 1,
    "optimize_memory_usage": False,
    "n_steps": 1,
    "ent_coef": "auto",
    "target_update_interval": 1,
    "target_entropy": "auto",
    "action_noise": None,
    "replay_buffer_class": None,
}
_VMOC_SETTINGS = _SHARED_SETTINGS | {
    "learning_rate": 1e-3,
    "batch_size": 128,
    "tau": 0.01,
    "train_freq": [1, "step"],
    "n_options": 4,
    "option_ent_coef": "auto",
    "target_option_entropy": "auto",
    "mi_coef": "auto",
    "switch_cost": "auto",
    "target_duration": "auto",
    "mi_form": "information",
    "option_target": "fresh",
    "freeze_options": False,
    "max_grad_norm": None,
}
_RECURRENT_SETTINGS = _SHARED_SETTINGS | {
    "learning_rate": 5e-4,
    "batch_size": 16,
    "tau": 0.02,
    "train_freq": [4, "step"],
    "sequence_length": 16,
    "burn_in": 0,
    "store_states": True,
    "balance_losses": True,
    "exploration_fraction": 0.1,
    "exploration_initial_eps": 0.0,
    "exploration_final_eps": 0.0,
    "max_grad_norm": 10.0,
}
_DRQN_SETTINGS = _RECURRENT_SETTINGS | {"exploration_initial_eps": 1.0, "exploration_final_eps": 0.05}

_SHARED_LAYOUT: dict[str, Any] = {"normalize_images": True, "normalize_observations": True, "layer_norm": True, "n_critics": 2}
_VMOC_LAYOUT = _SHARED_LAYOUT | {
    "net_arch": {"pi": [256, 256], "qf": [256, 256], "option_pi": [64, 64], "option_qf": [128, 128]},
    "embedding_dim": 40,
    "share_features_extractor": False,
}
_LSTM_LAYOUT = _SHARED_LAYOUT | {
    "net_arch": {"pi": [64, 64], "qf": [64, 64]},
    "rnn_type": "lstm",
    "hidden_size": 64,
    "use_previous_action": True,
}

#: Each algorithm's default settings, and its policy's default layout.
DEFAULTS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "VMOC": (_VMOC_SETTINGS, _VMOC_LAYOUT),
    "SVQN": (
        _RECURRENT_SETTINGS | {"kl_coef": 0.01, "reconstruction_coef": 1.0},
        _LSTM_LAYOUT | {"rnn_type": "gru", "latent_dim": 32, "q_input": "both"},
    ),
    "DSQN": (_RECURRENT_SETTINGS, _LSTM_LAYOUT | {"rnn_type": None, "use_previous_action": False}),
    "DRQN": (_DRQN_SETTINGS, _LSTM_LAYOUT | {"use_previous_action": False}),
    "ADRQN": (_DRQN_SETTINGS, _LSTM_LAYOUT),
    "RecurrentSAC": (_RECURRENT_SETTINGS, _LSTM_LAYOUT),
}


#: The policy's arguments that format 2 inferred from others.
_ONCE_INFERRED = ("option_type", "critic_type")
#: The entries among format 2's counters that belong to our algorithms.
_OWN_COUNTERS = ("_option_usage", "_switch_rate", "_scheduled_rate")
#: The entries of its plan that are still in use.
_PLAN = ("has_ready_options", "was_loaded", "longest_episode", "skill_updates")


def upgrade_checkpoint(state: dict[str, Any], model: Any) -> dict[str, Any]:
    """The state of a checkpoint of format 1 or 2 that ``model`` is to resume, as today's but for its weights."""
    version, stored = state["version"], state["model"]
    state = _from_format_1(state, model) if version == 1 else state
    weights, given = stored["parameters"]["policy"], state["settings"]["policy_kwargs"]
    inferred = arguments.inferred_layout(state["settings"], weights)
    added = arguments.added_policy_arguments(model.policy_class, version, weights) | inferred
    layout = {name: value for name, value in added.items() if name not in given} | state["layout"]
    layout |= arguments.changed_policy_arguments(given | layout, version)
    # What used to be inferred has to be written out now, which does not make it another run.
    given = {name: layout[name] for name in _ONCE_INFERRED if name in layout.keys() & model.policy_kwargs} | given
    own = {name.lstrip("_"): stored["counters"][name] for name in _OWN_COUNTERS if name in stored["counters"]}
    own["plan"] = {name: value for name, value in (stored.get("plan") or {}).items() if name in _PLAN}
    own["progress"] = {"steps": stored["counters"]["num_timesteps"]}
    return state | {"layout": layout, "settings": state["settings"] | {"policy_kwargs": given}, "model": stored | {"own": own}}


def inferred_policy_kwargs(state: dict[str, Any]) -> dict[str, Any]:
    """What an older run's own command lacks today, so that the zoo can still resume it."""
    if state["version"] > 2:
        # It has been resumed so before.
        return {name: value for name, value in state["settings"]["policy_kwargs"].items() if name in _ONCE_INFERRED}
    layout = arguments.inferred_layout(state["settings"], state["model"]["parameters"]["policy"])
    layout.pop("net_arch", None)
    was_territories = state["settings"]["algorithm"] == "VMOC" and state["version"] == 1
    return layout | ({"option_type": "territories"} if was_territories else {})


def _from_format_1(state: dict[str, Any], model: Any) -> dict[str, Any]:
    if model.algorithm_name not in DEFAULTS:
        return state | {"defaults": {}, "layout": {}}
    defaults, default_layout = DEFAULTS[model.algorithm_name]
    added, given, layout = arguments.added_settings(model.algorithm_name, 1), state["settings"]["policy_kwargs"], {}
    # A user's subclass may fix some of its sizes itself, and would then get them twice.
    if model.policy_class in model.policy_aliases.values():
        layout = {name: value for name, value in default_layout.items() if name not in given}
        layout["net_arch"] = checks.architecture(given.get("net_arch"), default_layout["net_arch"])
    return state | {"settings": added | state["settings"], "defaults": added | defaults, "layout": layout}
