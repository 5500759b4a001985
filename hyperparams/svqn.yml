# SVQN's settings for rl-zoo3. A block holds only what makes a task. All else is the constructor's default.

# MultiInputPolicy takes any observation space.
default: &default
  policy: MultiInputPolicy
  n_timesteps: 100_000

CartPole-v1: &cartpole
  policy: MlpPolicy
  n_timesteps: 50_000
CartPoleNoVel-v1: *cartpole
popgym-PositionOnlyCartPoleEasy-v0: *cartpole
popgym-NoisyPositionOnlyCartPoleEasy-v0: *cartpole

PendulumNoVel-v1:
  policy: MlpPolicy
  n_timesteps: 30_000

popgym-RepeatPreviousMedium-v0:
  policy: MlpPolicy
  n_timesteps: 40_000

LunarLanderNoVel-v3: &lander
  policy: MlpPolicy
  n_timesteps: 500_000
LunarLanderContinuousNoVel-v3: *lander

Pendulum-v1: &vectors
  <<: *default
  policy: MlpPolicy
Acrobot-v1: *vectors
MountainCar-v0: *vectors
MountainCarNoVel-v0: *vectors
MountainCarContinuous-v0: *vectors
MountainCarContinuousNoVel-v0: *vectors
HalfCheetahNoVel-v0: *vectors
HopperNoVel-v0: *vectors
Walker2dNoVel-v0: *vectors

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

# Needs the "minigrid" extra.
MiniGrid-MemoryS7-v0:
  policy: MlpPolicy
  env_wrapper:
    - sb3_options.envs.GridObservation
  n_timesteps: 120_000
