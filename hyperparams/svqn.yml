# SVQN's settings for rl-zoo3. What a block leaves out is the constructor's default.
# "checked": a run in docs/results.md used the block, as it stood at the commit that the run names.

# checked on popgym-RepeatPreviousEasy-v0, up to 20,000 steps. MultiInputPolicy takes any observation space.
default: &default
  policy: MultiInputPolicy
  n_timesteps: 100_000

# checked, up to 20,000 steps
CartPole-v1: &cartpole
  policy: MlpPolicy
  n_timesteps: 50_000

# checked
CartPoleNoVel-v1: *cartpole

# checked
PendulumNoVel-v1: &pendulum
  policy: MlpPolicy
  n_timesteps: 30_000

# checked, up to 20,000 steps
Pendulum-v1: &longer-pendulum
  <<: [*default, *pendulum]

# checked, up to 20,000 steps, by when only Acrobot is solved
Acrobot-v1: &longer
  <<: [*default, *cartpole]
MountainCar-v0: *longer
MountainCarNoVel-v0: *longer
LunarLanderNoVel-v3: &lander
  <<: *longer
  n_timesteps: 500_000
LunarLanderContinuousNoVel-v3: *lander

# checked, up to 20,000 steps, by when neither is solved.
# Independent noise rarely reaches the goal, so this is the noise of the zoo's TD3.
MountainCarContinuous-v0: &mountain
  <<: *longer
  noise_type: ornstein-uhlenbeck
  noise_std: 0.5
MountainCarContinuousNoVel-v0: *mountain

# checked, up to 20,000 steps. POPGym's other tasks take the default block.
popgym-PositionOnlyCartPoleEasy-v0: *cartpole
popgym-PositionOnlyCartPoleMedium-v0: *longer
popgym-PositionOnlyCartPoleHard-v0: *longer
popgym-NoisyPositionOnlyCartPoleEasy-v0: *cartpole
popgym-NoisyPositionOnlyCartPoleMedium-v0: *longer
popgym-NoisyPositionOnlyCartPoleHard-v0: *longer
popgym-PositionOnlyPendulumEasy-v0: *longer-pendulum
popgym-PositionOnlyPendulumMedium-v0: *longer-pendulum
popgym-PositionOnlyPendulumHard-v0: *longer-pendulum
popgym-NoisyPositionOnlyPendulumEasy-v0: *longer-pendulum
popgym-NoisyPositionOnlyPendulumMedium-v0: *longer-pendulum
popgym-NoisyPositionOnlyPendulumHard-v0: *longer-pendulum

# checked. The answer lies 32 steps back.
popgym-RepeatPreviousMedium-v0: &delayed
  policy: MlpPolicy
  n_timesteps: 40_000
  learning_rate: lin_2e-3
  sequence_length: episode
  batch_size: 4
  core_rate: 0.07
  policy_kwargs: dict(hidden_size=128, echo=True)

# checked
HalfCheetahNoVel-v0: &body
  policy: MlpPolicy
  n_timesteps: 100_000
  learning_rate: lin_1e-3
  tau: 0.01
  train_freq: 2
  batch_size: 32
  sequence_length: 4
  burn_in: 2
HopperNoVel-v0: *body
Walker2dNoVel-v0: *body

# checked on FlickeringPong-v0, up to 1M steps, and on KungFuMaster, up to 100,000.
# The Flickering games take this block too, with AtariWrapper's reward clipping alone.
atari:
  policy: CnnPolicy
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  n_timesteps: 10_000_000
  n_envs: 8
  buffer_size: 300_000
  learning_starts: 20_000
  learning_rate: 3.0e-4
  tau: 0.02
  # An update of 128 frames every 16 steps replays each frame eight times, as DQN does.
  train_freq: 2
  batch_size: 8
  policy_kwargs: dict(hidden_size=192, net_arch=[256], subtract_background=True)

# checked, up to 150,000 steps
DoomDefendCenter-v0: &doom
  policy: MultiInputPolicy
  n_timesteps: 300_000
  buffer_size: 300_000
  learning_rate: 3.0e-4
  tau: 0.02
  gamma: 0.95
  batch_size: 8
  sequence_length: 8
  frame_dropout: 0.9
  policy_kwargs: dict(hidden_size=192, net_arch=[128])
DoomHealthGather-v0: *doom
DoomHealthGatherPoison-v0: *doom

# checked. Needs the "minigrid" extra. Four of the seven actions do nothing, and soak up the soft policy's entropy.
# Without random actions, the agent then rarely turns round to look at the cue.
MiniGrid-MemoryS7-v0:
  policy: MlpPolicy
  env_wrapper:
    - sb3_options.envs.GridObservation
  n_timesteps: 120_000
  learning_rate: 1.0e-3
  gamma: 0.95
  batch_size: 8
  exploration_initial_eps: 0.8
  exploration_final_eps: 0.1
  exploration_fraction: 0.55
