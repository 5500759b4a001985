# RecurrentSAC's settings for rl-zoo3. A block holds only what makes a task. All else is the constructor's default.

# MultiInputPolicy takes any observation space.
default:
  policy: MultiInputPolicy
  n_timesteps: 100_000

PendulumNoVel-v1:
  policy: MlpPolicy
  n_timesteps: 30_000
