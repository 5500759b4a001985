"""Deep Variational Reinforcement Learning. Saved files name the module of its policy."""
