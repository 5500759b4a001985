# RecurrentSAC's settings for rl-zoo3. What a block leaves out is the constructor's default.
# "checked": a run in docs/results.md used the block.

# checked on Pendulum-v1, up to 20,000 steps. MultiInputPolicy takes any observation space.
default:
  policy: MultiInputPolicy
  n_timesteps: 100_000

# checked, up to 20,000 steps
PendulumNoVel-v1:
  policy: MlpPolicy
  n_timesteps: 30_000
  learning_rate: lin_1e-3
  gamma: 0.98
  n_steps: 3
