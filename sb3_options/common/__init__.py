"""What every algorithm shares. Internal: the public names are those that ``sb3_options`` exports."""
