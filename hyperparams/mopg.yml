# MOPG's settings for rl-zoo3. The constructor's defaults are those that the VMOC paper runs it with.

default:
  policy: MultiInputPolicy
  n_timesteps: 1_000_000
