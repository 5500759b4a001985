# The VMOC paper's protocol: ten MuJoCo tasks, 1M steps, 10 seeds. SAC is our addition.
mujoco:
  variants:
    vmoc: vmoc
    vmoc-paper: vmoc -conf vmoc-paper
    mopg: mopg
    dac: dac
    ahp: ahp
    iopg: iopg
    ppoc: ppoc
    oc: oc
    ppo: ppo -conf ppo-mujoco
    sac: sac -conf sac-mujoco
  envs:
    - HalfCheetah-v5
    - Hopper-v5
    - Walker2d-v5
    - Ant-v5
    - Humanoid-v5
    - HumanoidStandup-v5
    - Swimmer-v5
    - Reacher-v5
    - InvertedPendulum-v5
    - InvertedDoublePendulum-v5
  seeds: 10
  arguments: -n 1e6 --eval-freq 10000
