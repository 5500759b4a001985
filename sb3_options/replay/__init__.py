"""Stored experience: one ring, the samplers that pick rows from it, and the views that read them."""
