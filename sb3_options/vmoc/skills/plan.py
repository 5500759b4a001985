"""What an agent has to remember of its skills besides their weights."""

from dataclasses import dataclass


@dataclass
class Plan:
    """Saved with models and checkpoints, so its fields are part of the format."""

    #: Whether options were loaded, learnt beforehand or given, and so explore better than random actions from the start.
    has_ready_options: bool = False
    was_loaded: bool = False
    #: It bounds how long a random option is held.
    longest_episode: int = 0
    skill_updates: int = 0

    def take_over(self, donor: "Plan") -> None:
        """Note that the options have been loaded from the model with that plan."""
        self.was_loaded = True
        self.has_ready_options |= donor.has_ready_options or donor.skill_updates > 0
        self.longest_episode = self.longest_episode or donor.longest_episode
