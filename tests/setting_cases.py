"""For each setting, a value that changes what is learnt, and values that are refused."""

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise

from sb3_options import SVQN, VMOC

SHARED_CHANGES = {
    "tau": 0.5,
    "gamma": 0.5,
    "n_steps": 3,
    "ent_coef": 0.5,
    "target_entropy": 1.098,
    "target_update_interval": 3,
    "max_grad_norm": 1e-7,
    "gradient_steps": -1,
    "train_freq": (1, "episode"),
    "replay_buffer_kwargs": {"handle_timeout_termination": False},
}
OWN_CHANGES = {
    "skills": {"policy_delay": 2},
    "territories": {
        "option_ent_coef": 1.0,
        "target_option_entropy": 1.38,
        "mi_coef": 0,
        "switch_cost": 1.0,
        "target_duration": 1,
    }
    | {"mi_form": "posterior", "option_target": "replayed", "policy_delay": 2},
    "svqn": {"sequence_length": 2, "burn_in": 2, "store_states": False, "kl_coef": 1.0, "reconstruction_coef": 0.5}
    | {"balance_losses": False, "exploration_final_eps": 1.0, "prediction_coef": 0, "frame_dropout": 1.0},
}
SHARED_REFUSED = [
    ("learning_rate", "3e-4"),
    ("learning_rate", -1),
    ("buffer_size", 0),
    ("learning_starts", -1),
    ("batch_size", 2.5),
    ("tau", 0),
    ("gamma", 1.1),
    ("gamma", float("nan")),
    ("train_freq", (1, "epoch")),
    ("train_freq", 0),
    ("gradient_steps", -2),
    ("action_noise", 0.1),
    ("action_noise", NormalActionNoise(np.zeros(1), np.ones(1))),
    ("replay_buffer_class", ReplayBuffer),
    ("replay_buffer_class", HerReplayBuffer),
    ("replay_buffer_kwargs", {"n_steps": 3}),
    ("optimize_memory_usage", "false"),
    ("n_steps", True),
    ("ent_coef", "atuo"),
    ("ent_coef", "auto_-1"),
    ("target_update_interval", 0),
    ("target_entropy", 5.0),
    ("max_grad_norm", 0),
    ("compile_update", "yes"),
    ("record_update", "no"),
    ("batch_size", 10**9),
    ("n_steps", 10**9),
    ("use_sde", True),
    ("sde_sample_freq", 4),
    ("use_sde_at_warmup", True),
    ("stats_window_size", 0),
    ("tensorboard_log", 5),
    ("verbose", "1"),
    ("seed", -1),
    ("device", "gpu"),
]
OWN_REFUSED = {
    VMOC: [
        ("n_options", 0),
        ("n_options", 10**9),
        ("option_ent_coef", -1),
        ("target_option_entropy", 9.0),
        ("mi_coef", None),
        ("switch_cost", "high"),
        ("target_duration", 0.5),
        ("mi_form", "f"),
        ("option_target", "old"),
        ("freeze_options", "yes"),
        ("freeze_options", [4]),
        ("fixed_options", [3]),
        ("policy_delay", 0),
        ("sequence_length", 8),
        ("burn_in", 2),
        ("prediction_coef", 1.0),
    ],
    SVQN: [
        ("sequence_length", 0),
        ("sequence_length", 10**9),
        ("burn_in", 5000),
        ("store_states", "no"),
        ("sequence_length", "whole"),
        ("core_rate", -1),
        ("kl_coef", -1),
        ("prediction_coef", -1),
        ("frame_dropout", 2),
        ("reconstruction_coef", "auto"),
        ("balance_losses", 1.5),
        ("exploration_fraction", 2),
        ("exploration_initial_eps", -0.1),
        ("exploration_final_eps", 1.1),
    ],
}
