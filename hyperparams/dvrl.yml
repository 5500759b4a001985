# DVRL's settings for rl-zoo3. What a block leaves out is the constructor's default.

# The filter is small enough for a CPU; dvrl-paper.yml has the paper's.
default:
  policy: MultiInputPolicy
  n_timesteps: 1_000_000
  n_envs: 16
  normalize: {norm_obs: false, norm_reward: true}
  learning_rate: 1.0e-3
  burn_in: 5
  policy_kwargs: dict(n_particles=8, hidden_size=32)
