# Whether SVQN's memory and its model help, against the usual ways to deal with a hidden state.
memory:
  variants:
    svqn: svqn
    svqn-vae: svqn -params prediction_coef:0
    svqn-no-model: svqn -params prediction_coef:0 kl_coef:0 reconstruction_coef:0
    adrqn: adrqn
    dqn-stacked: dqn -conf dqn-stacked
    ppo_lstm: ppo_lstm -conf ppo_lstm-small
  envs: [CartPoleNoVel-v1, popgym-RepeatPreviousEasy-v0, popgym-NoisyPositionOnlyCartPoleEasy-v0]
  seeds: 5
  arguments: -n 20000 --eval-episodes 10
