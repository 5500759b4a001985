# Whether memory and the variational terms help on pixels, at the SVQN paper's number of steps.
doom:
  variants:
    svqn: svqn
    drqn: drqn
    dqn: dqn -conf dqn-paper
  envs: [DoomHealthGather-v0]
  seeds: 3
  arguments: -n 300000 --eval-episodes 20
