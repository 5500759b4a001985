"""Pure functions of tensors. The caller runs the networks."""
