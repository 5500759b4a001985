# SB3's SAC as a peer. These are the zoo's settings for the v4 MuJoCo tasks; it has no block for v5.
default:
  policy: MlpPolicy
  n_timesteps: 1_000_000
  learning_starts: 10_000
