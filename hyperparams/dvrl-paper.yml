# DVRL as its authors ran it: python -m rl_zoo3.train --algo dvrl -conf dvrl-paper --env MountainHike-v0
# These are published settings, and have not been run to their end here.

# These settings are for MountainHike-v0.
default:
  policy: MultiInputPolicy
  n_timesteps: 25_000_000
  n_envs: 16
  balance_losses: false
  policy_kwargs: dict(n_particles=30, hidden_size=128)

# Gradients reach back 50 steps.
atari: &pixels
  policy: MultiInputPolicy
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  n_timesteps: 10_000_000
  n_envs: 16
  balance_losses: false
  bound_coef: 0.1
  burn_in: 45
  policy_kwargs: dict(n_particles=15, hidden_size=256, net_arch=[])

# The SVQN paper gives no settings for DVRL on ViZDoom. These are those for Atari, with that paper's discount.
DoomHealthGather-v0: &doom
  <<: *pixels
  env_wrapper: []
  n_timesteps: 300_000
  gamma: 0.95
DoomHealthGatherPoison-v0: *doom
DoomDefendCenter-v0: *doom
