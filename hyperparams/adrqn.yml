# ADRQN's settings for rl-zoo3. A block holds only what makes a task. All else is the constructor's default.

# MultiInputPolicy takes any observation space.
default:
  policy: MultiInputPolicy
  n_timesteps: 100_000

CartPole-v1: &cartpole
  policy: MlpPolicy
  n_timesteps: 50_000
CartPoleNoVel-v1: *cartpole
popgym-PositionOnlyCartPoleEasy-v0: *cartpole
popgym-NoisyPositionOnlyCartPoleEasy-v0: *cartpole

# The Flickering games take this block too, with AtariWrapper's reward clipping alone.
atari:
  policy: CnnPolicy
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  n_timesteps: 10_000_000
  n_envs: 8

DoomHealthGather-v0: &doom
  policy: MultiInputPolicy
  n_timesteps: 300_000
  gamma: 0.95
DoomHealthGatherPoison-v0: *doom
DoomDefendCenter-v0: *doom
