# ADRQN's settings for rl-zoo3. What a block leaves out is the constructor's default.
# "checked": a run in docs/results.md used the block, as it stood at the commit that the run names.

# checked on popgym-RepeatPreviousEasy-v0, up to 20,000 steps. MultiInputPolicy takes any observation space.
default:
  policy: MultiInputPolicy
  n_timesteps: 100_000

# checked, up to 20,000 steps
CartPole-v1: &cartpole
  policy: MlpPolicy
  n_timesteps: 50_000
CartPoleNoVel-v1: *cartpole
popgym-PositionOnlyCartPoleEasy-v0: *cartpole
popgym-NoisyPositionOnlyCartPoleEasy-v0: *cartpole

# checked on KungFuMaster, up to 40,000 steps. With SVQN's block, ADRQN is no better there than random actions.
# The Flickering games take this block too, with AtariWrapper's reward clipping alone.
atari:
  policy: CnnPolicy
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  n_timesteps: 10_000_000
  buffer_size: 1_000_000
  learning_starts: 20_000
  learning_rate: 1.0e-4
  tau: 0.005
  batch_size: 8
  policy_kwargs: dict(hidden_size=192, net_arch=[256])

# checked on DoomHealthGather-v0, up to 20,000 steps
DoomHealthGather-v0: &doom
  policy: MultiInputPolicy
  n_timesteps: 300_000
  buffer_size: 300_000
  learning_rate: 3.0e-4
  tau: 0.02
  gamma: 0.95
  batch_size: 8
  sequence_length: 8
  policy_kwargs: dict(hidden_size=192, net_arch=[128])
DoomHealthGatherPoison-v0: *doom
DoomDefendCenter-v0: *doom
