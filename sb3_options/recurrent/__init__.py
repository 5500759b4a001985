"""The algorithm, policies and buffer that SVQN and its baselines start from. Saved files name these modules."""
