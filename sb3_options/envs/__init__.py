"""Wrappers for any env, and our tasks. Importing this registers their ids and loads no game engine."""

import gymnasium as gym

from sb3_options.envs.grids import GridObservation
from sb3_options.envs.occluded import PositionsOnly, VelocitiesOnly
from sb3_options.envs.wrappers import FlattenNestedObservation, FlickerObservation, PreviousRewardObservation

__all__ = [
    "FlattenNestedObservation",
    "FlickerObservation",
    "GridObservation",
    "PositionsOnly",
    "PreviousRewardObservation",
    "VelocitiesOnly",
]

for _game in ("Pong", "ChopperCommand", "DoubleDunk", "Asteroids"):
    # The zoo gives its Atari settings to ids whose entry point has "AtariEnv" in its name.
    gym.register(f"Flickering{_game}-v0", "sb3_options.envs.atari:FlickeringAtariEnv", kwargs={"game": _game})

for _task in ("HealthGather", "HealthGatherPoison", "DefendCenter"):
    gym.register(f"Doom{_task}-v0", "sb3_options.envs.doom:DoomEnv", kwargs={"task": _task})

for _body in ("HalfCheetah", "Ant"):
    gym.register(f"Sparse{_body}-v0", f"sb3_options.envs.sparse:Sparse{_body}Env", max_episode_steps=200)

for _body in ("HalfCheetah", "Hopper", "Walker2d", "Ant"):
    _entry_point = "sb3_options.envs.occluded:without_velocities"
    gym.register(f"{_body}NoVel-v0", _entry_point, max_episode_steps=1000, kwargs={"body": _body})

gym.register("MountainHike-v0", "sb3_options.envs.mountain_hike:MountainHikeEnv", max_episode_steps=75)

# Many projects have a four rooms of their own.
if "FourRooms-v0" not in gym.registry:
    gym.register("FourRooms-v0", "sb3_options.envs.four_rooms:FourRoomsEnv", max_episode_steps=100)
