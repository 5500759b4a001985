# VMOC's settings for rl-zoo3. What a block leaves out is the constructor's default.
# "tuned": from an Optuna study. "checked": a run in docs/results.md or docs/speed.md used the block,
# as it stood at the commit that the run names.

# checked on the tasks below that share it. MultiInputOptionPolicy takes any observation space.
default: &default
  policy: MultiInputOptionPolicy
  n_timesteps: 1_000_000

# tuned with territories, and checked
CartPole-v1: &cartpole
  policy: MlpOptionPolicy
  n_timesteps: 30_000
  learning_rate: 1.4e-4
  gamma: 0.998
  tau: 0.038
  train_freq: 4
  policy_kwargs: dict(net_arch=[64, 64])

# checked, up to 20,000 steps
Acrobot-v1:
  <<: *cartpole
  policy: MultiInputOptionPolicy
  n_timesteps: 100_000

# checked
MountainCarContinuous-v0: &short
  <<: *default
  n_timesteps: 20_000
MountainCar-v0: *short
FourRooms-v0: *short
SparseHalfCheetah-v0:
  <<: *default
  n_timesteps: 80_000

# checked
SparseAnt-v0:
  <<: *default
  n_timesteps: 300_000

# checked
Pendulum-v1:
  policy: MlpOptionPolicy
  n_timesteps: 15_000

# checked
PendulumNoVel-v1:
  policy: MlpOptionPolicy
  n_timesteps: 30_000
  learning_rate: lin_1e-3
  gamma: 0.98
  train_freq: 2
  sequence_length: 8
  policy_kwargs: dict(rnn_type="gru")

# checked, up to 20,000 steps, by when it is not clearly above random actions. Needs the "minigrid" extra.
MiniGrid-MemoryS7-v0:
  policy: MlpOptionPolicy
  env_wrapper:
    - sb3_options.envs.GridObservation
  n_timesteps: 500_000
  buffer_size: 200_000
  sequence_length: 32
  batch_size: 512
  train_freq: 4
  policy_kwargs: dict(rnn_type="gru", hidden_size=128, net_arch=[64, 64])

# checked, up to 100,000 steps
HalfCheetah-v5: *default
Hopper-v5: *default
Walker2d-v5: *default
Ant-v5: *default
Reacher-v5: *default
InvertedPendulum-v5: *default
InvertedDoublePendulum-v5: *default

# checked
Humanoid-v5: *default
HumanoidStandup-v5: *default

# checked, up to 100,000 steps. A stroke pays off late, which is why the zoo's SAC has this discount too.
Swimmer-v5:
  <<: *default
  gamma: 0.999

# checked on KungFuMaster, up to 40,000 steps
atari:
  policy: CnnOptionPolicy
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  n_timesteps: 10_000_000
  buffer_size: 100_000
  learning_starts: 20_000
  learning_rate: 1.0e-4
  tau: 0.005
  batch_size: 64
  train_freq: 4
  policy_kwargs: dict(net_arch=[], share_features_extractor=True, subtract_background=True)
