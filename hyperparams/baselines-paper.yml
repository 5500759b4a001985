# DSQN, DRQN and ADRQN with the settings of svqn-paper.yml: python -m rl_zoo3.train --algo drqn -conf baselines-paper

default: &paper
  policy: MultiInputPolicy
  n_timesteps: 300_000
  buffer_size: 300_000
  learning_rate: 1.0e-4
  tau: 0.02
  gamma: 0.95
  batch_size: 32
  train_freq: 4
  n_steps: 1
  sequence_length: 5
  store_states: false
  frame_dropout: 0.0
  balance_losses: false
  policy_kwargs: dict(hidden_size=256, layer_norm=False, use_changes=False, echo=False, center_grids=False, use_novelty=False, image_encoder="nature", net_arch=[256])

atari:
  <<: *paper
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  n_timesteps: 10_000_000
  buffer_size: 1_000_000
  gamma: 0.99
