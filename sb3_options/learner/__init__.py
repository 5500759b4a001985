"""How off-policy agents learn: SAC, soft Q-learning, their targets, averaged weights and exploration."""
