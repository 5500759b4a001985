# Whether options cost return, and how VMOC compares with SAC early in training.
mujoco:
  variants:
    vmoc: vmoc
    vmoc-one-option: vmoc -params n_options:1
    sac: sac -conf sac-mujoco
  envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5]
  seeds: 3
  arguments: -n 100000

literal:
  variants:
    vmoc-paper: vmoc -conf vmoc-paper
  envs: [HalfCheetah-v5]
  seeds: 3
  arguments: -n 100000
