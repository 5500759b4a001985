# VMOC's settings for rl-zoo3. A block holds only what makes a task. All else is the constructor's default.

# MultiInputOptionPolicy takes any observation space.
default: &default
  policy: MultiInputOptionPolicy
  n_timesteps: 1_000_000

CartPole-v1:
  policy: MlpOptionPolicy
  n_timesteps: 30_000

Pendulum-v1:
  policy: MlpOptionPolicy
  n_timesteps: 15_000

Acrobot-v1:
  <<: *default
  n_timesteps: 100_000

MountainCarContinuous-v0: &short
  <<: *default
  n_timesteps: 20_000
MountainCar-v0: *short
FourRooms-v0: *short

SparseHalfCheetah-v0:
  <<: *default
  n_timesteps: 80_000

SparseAnt-v0:
  <<: *default
  n_timesteps: 300_000

# A stroke pays off late, which is why the zoo's SAC has this discount too.
Swimmer-v5:
  <<: *default
  gamma: 0.999

# These two tasks hide part of their state, so the policy has a memory.
PendulumNoVel-v1:
  policy: MlpOptionPolicy
  n_timesteps: 30_000
  policy_kwargs: dict(rnn_type="gru")

# Needs the "minigrid" extra.
MiniGrid-MemoryS7-v0:
  policy: MlpOptionPolicy
  env_wrapper:
    - sb3_options.envs.GridObservation
  n_timesteps: 500_000
  policy_kwargs: dict(rnn_type="gru")

atari:
  policy: CnnOptionPolicy
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  n_timesteps: 10_000_000
