"""``sb3-options sweep``: algorithms x envs x seeds through the zoo's own training, on one machine or on Slurm."""
