# Whether predicting pays where velocities are hidden, against the same agent without it and the usual alternatives.
mujoco:
  variants:
    svqn: svqn
    svqn-no-model: svqn -params prediction_coef:0 kl_coef:0 reconstruction_coef:0
    ppo_lstm: ppo_lstm -conf ppo_lstm-mujoco
    sac-stacked: sac -conf sac-mujoco -params frame_stack:4
  envs: [HalfCheetahNoVel-v0, HopperNoVel-v0, Walker2dNoVel-v0]
  seeds: 3
  arguments: -n 100000 --eval-episodes 3
