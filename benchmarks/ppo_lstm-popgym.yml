# RecurrentPPO as the peer on POPGym. With the zoo's settings for CartPoleNoVel-v1, it stays near random play on most tasks.
default:
  policy: MlpLstmPolicy
  env_wrapper:
    - gymnasium.wrappers.FlattenObservation
  normalize: dict(norm_obs=False, norm_reward=True)
  n_envs: 16
  n_timesteps: 10_000_000
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  learning_rate: 1.0e-3
  ent_coef: 0.01
  policy_kwargs: dict(lstm_hidden_size=64, net_arch=[64])
