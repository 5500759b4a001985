# RecurrentSAC's settings for rl-zoo3. What a block leaves out is the constructor's default.
# "checked": a run in docs/results.md used the block, as it stood at the commit that the run names.

# checked on Pendulum-v1, up to 20,000 steps. MultiInputPolicy takes any observation space.
default:
  policy: MultiInputPolicy
  n_timesteps: 100_000

# checked, up to 20,000 steps
PendulumNoVel-v1:
  policy: MlpPolicy
  n_timesteps: 30_000
