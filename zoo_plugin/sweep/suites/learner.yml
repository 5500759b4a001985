# The learner that options stand on: one option, and nothing set for a task.
mujoco:
  variants:
    vmoc-one-option: vmoc -params n_options:1
  envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5, Ant-v5, Humanoid-v5]
  seeds: 3
  arguments: -n 100000 --eval-episodes 3
