# The VMOC paper's settings, read literally: python -m rl_zoo3.train --algo vmoc -conf vmoc-paper --env HalfCheetah-v5
# The paper gives no learning rate, batch size or tau, so those are SAC's. docs/vmoc.md lists what still differs.

# checked on HalfCheetah-v5, up to 100,000 steps
default:
  policy: MlpOptionPolicy
  n_timesteps: 1_000_000
  learning_rate: 3.0e-4
  batch_size: 256
  tau: 0.005
  n_steps: 1
  policy_delay: 1
  n_options: 4
  ent_coef: 0.05
  option_ent_coef: 0.05
  mi_coef: 1.0
  mi_form: posterior
  switch_cost: 0.0
  option_target: replayed
  noise_type: normal
  noise_std: 0.2
  policy_kwargs: dict(option_type="territories", critic_type="scalar", embedding_dim=40, net_arch=dict(pi=[256, 256], qf=[256, 256], option_pi=[256, 256], option_qf=[256, 256]))
