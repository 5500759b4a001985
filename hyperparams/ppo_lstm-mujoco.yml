# RecurrentPPO as a peer on MuJoCo: its defaults, with normalised observations and rewards and a memory of SVQN's size.
default:
  policy: MlpLstmPolicy
  n_timesteps: 1_000_000
  normalize: true
  n_envs: 8
  n_steps: 64
  policy_kwargs: dict(lstm_hidden_size=64)
