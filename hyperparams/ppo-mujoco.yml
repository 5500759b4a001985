# SB3's PPO as a peer: its defaults, with normalised observations and rewards.
default:
  policy: MlpPolicy
  n_timesteps: 1_000_000
  normalize: true
