# SB3's DQN on single frames, with the settings that the SVQN paper gives for all its baselines.

default:
  policy: MultiInputPolicy
  n_timesteps: 300_000
  buffer_size: 300_000
  learning_starts: 1000
  target_update_interval: 1000
  learning_rate: 1.0e-4
  gamma: 0.95

atari:
  policy: CnnPolicy
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  n_timesteps: 10_000_000
  buffer_size: 1_000_000
  learning_starts: 1000
  learning_rate: 1.0e-4
  optimize_memory_usage: true
  replay_buffer_kwargs: dict(handle_timeout_termination=False)
