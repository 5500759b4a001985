# The SVQN paper's settings: python -m rl_zoo3.train --algo svqn -conf svqn-paper --env DoomHealthGather-v0
# The paper gives no network sizes, batch size or buffer size. docs/objectives.md lists what still differs.

# The ViZDoom tasks take this block.
default: &paper
  policy: MultiInputPolicy
  env_wrapper:
    - sb3_options.envs.PreviousRewardObservation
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
  # The paper's temperature is 1 in units of reward that it does not give. Here it is tuned, since 1 gives a uniform policy.
  # Its bound has a log-likelihood that sums over 7,056 pixels, and KLs that sum over 64 dimensions. Ours are all means.
  kl_coef: 0.01
  reconstruction_coef: 1.0
  prediction_coef: 0.0
  policy_kwargs: dict(hidden_size=256, latent_dim=64, q_input="latent", layer_norm=False, use_novelty=False, image_encoder="nature", net_arch=[256])

# The Flickering games take this block too, with AtariWrapper's reward clipping alone.
# The paper says 10M steps in Section 5.2 and 1M in Appendix E, and otherwise follows DQN.
atari:
  <<: *paper
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
    - sb3_options.envs.PreviousRewardObservation
  n_timesteps: 10_000_000
  buffer_size: 1_000_000
  gamma: 0.99
