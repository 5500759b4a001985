"""Pictures of what a trained agent has learnt. Internal: ``sb3-options inspect`` is the way in."""
