"""On-policy option methods. Saved files name the module of their policies."""
