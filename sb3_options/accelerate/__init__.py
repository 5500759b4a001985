"""Running updates quickly."""
