# SB3's DQN on the last eight observations, as a peer on any small task. The rest is the zoo's tuned CartPole-v1 block.
default:
  policy: MlpPolicy
  env_wrapper:
    - gymnasium.wrappers.FlattenObservation
    - gymnasium.wrappers.DtypeObservation:
        dtype: float32
  frame_stack: 8
  n_timesteps: 50_000
  learning_rate: 2.3e-3
  batch_size: 64
  buffer_size: 100_000
  learning_starts: 1000
  target_update_interval: 10
  train_freq: 256
  gradient_steps: 128
  exploration_fraction: 0.16
  exploration_final_eps: 0.04
  policy_kwargs: dict(net_arch=[256, 256])
