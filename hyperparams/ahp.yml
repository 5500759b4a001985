# AHP's settings for rl-zoo3. The constructor's defaults are those that the VMOC paper runs it with.

# checked on HalfCheetah-v5 and Hopper-v5, with the same rollout from eight envs
default:
  policy: MultiInputPolicy
  n_timesteps: 1_000_000
