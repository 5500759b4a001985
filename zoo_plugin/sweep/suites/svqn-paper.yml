# The SVQN paper's protocol. The paper gives no number of seeds.

# Table 1
atari:
  variants: &variants
    svqn-gru: svqn -conf svqn-paper
    svqn-lstm: >-
      svqn -conf svqn-paper -params
      "policy_kwargs:dict(rnn_type='lstm', hidden_size=256, latent_dim=64, q_input='latent', n_critics=1, layer_norm=False, use_novelty=False, image_encoder='nature', net_arch=[256])"
    dvrl: dvrl -conf dvrl-paper
    adrqn: adrqn -conf baselines-paper
    drqn: drqn -conf baselines-paper
    dsqn: dsqn -conf baselines-paper -params ent_coef:1.0
    dqn: dqn -conf dqn-paper
  envs: [FlickeringPong-v0, FlickeringChopperCommand-v0, FlickeringDoubleDunk-v0, FlickeringAsteroids-v0]
  seeds: 5
  arguments: -n 1e7 --eval-episodes 100

# Table 2
doom:
  variants: *variants
  envs: [DoomHealthGather-v0, DoomHealthGatherPoison-v0, DoomDefendCenter-v0]
  seeds: 5
  arguments: -n 300000 --eval-episodes 20

# Figure 4(b). The length of 5 is svqn-lstm above.
sequence length:
  variants:
    svqn-lstm-2: >-
      svqn -conf svqn-paper -params
      "policy_kwargs:dict(rnn_type='lstm', hidden_size=256, latent_dim=64, q_input='latent', n_critics=1, layer_norm=False, use_novelty=False, image_encoder='nature', net_arch=[256])" sequence_length:2
    svqn-lstm-10: >-
      svqn -conf svqn-paper -params
      "policy_kwargs:dict(rnn_type='lstm', hidden_size=256, latent_dim=64, q_input='latent', n_critics=1, layer_norm=False, use_novelty=False, image_encoder='nature', net_arch=[256])" sequence_length:10
    svqn-lstm-15: >-
      svqn -conf svqn-paper -params
      "policy_kwargs:dict(rnn_type='lstm', hidden_size=256, latent_dim=64, q_input='latent', n_critics=1, layer_norm=False, use_novelty=False, image_encoder='nature', net_arch=[256])" sequence_length:15
  envs: [DoomHealthGather-v0]
  seeds: 5
  arguments: -n 300000 --eval-episodes 20
