# The suite's settings for every algorithm and env, so that no tuned block applies. The zoo needs both keys; -n sets the steps.
default:
  policy: MlpPolicy
  n_timesteps: 1
