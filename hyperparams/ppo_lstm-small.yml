# RecurrentPPO as a peer on any small task. These are the zoo's tuned settings for CartPoleNoVel-v1.
default:
  policy: MlpLstmPolicy
  env_wrapper:
    - gymnasium.wrappers.FlattenObservation
  normalize: true
  n_envs: 8
  n_timesteps: 100_000
  n_steps: 32
  batch_size: 256
  n_epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: lin_0.001
  clip_range: lin_0.2
  policy_kwargs: dict(ortho_init=False, activation_fn=nn.ReLU, lstm_hidden_size=64, net_arch=dict(pi=[64], vf=[64]))
