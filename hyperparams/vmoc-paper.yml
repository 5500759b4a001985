# The VMOC paper's settings, read literally: python -m rl_zoo3.train --algo vmoc -conf vmoc-paper --env HalfCheetah-v5
# The paper gives no learning rate, batch size or tau, so those are SAC's. docs/objectives.md lists what still differs.

default:
  policy: MlpOptionPolicy
  n_timesteps: 1_000_000
  # With 1,000 random steps, the cheetah often learns to run on its back.
  learning_starts: 10_000
  learning_rate: 3.0e-4
  batch_size: 256
  tau: 0.005
  n_steps: 1
  policy_delay: 1
  n_options: 4
  ent_coef: 0.05
  option_ent_coef: 0.05
  # The paper gives no weight for f. At 1, twenty times the temperatures, two options of four fall out of use.
  mi_coef: 0.05
  mi_form: posterior
  switch_cost: 0.0
  option_target: replayed
  noise_type: normal
  noise_std: 0.2
  policy_kwargs: dict(use_novelty=False, option_type="territories", critic_type="scalar", embedding_dim=40, net_arch=dict(pi=[256, 256], qf=[256, 256], option_pi=[256, 256], option_qf=[256, 256]))
