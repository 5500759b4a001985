"""The suite's tasks that no package ships, and what two of its rows are given. Importing this registers the ids."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_options.envs import GridObservation

Info = dict[str, Any]
Step = tuple[Any, float, bool, bool, Info]


class LongCue(gym.Env):
    """The first observation shows a sign, and ``length`` steps later the agent is asked for it: 1 if right, else -1.

    An observation holds the sign, whether this is the question, and two numbers of noise. Action 1 answers "positive".
    """

    def __init__(self, length: int) -> None:
        self.length = length
        self.observation_space = spaces.Box(-5, 5, (4,), np.float32)
        self.action_space = spaces.Discrete(2)

    def _observation(self) -> np.ndarray:
        sign = 2 * self._answer - 1 if self._time == 0 else 0
        return np.array([sign, self._time == self.length, *self.np_random.uniform(-1, 1, 2)], np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._time, self._answer = 0, int(self.np_random.integers(2))
        return self._observation(), {}

    def step(self, action: Any) -> Step:
        asked = self._time == self.length
        self._time += 1
        score = 1.0 if action == self._answer else -1.0
        return self._observation(), score if asked else 0.0, asked, False, {}


class Tiger(gym.Env):
    """A tiger waits behind door 0 or 1. Opening its door costs 100, and the other pays 10.

    Action 2 listens, which costs 1 and names the tiger's door 85% of the time. An episode has at most 20 steps.
    """

    LISTEN = SILENCE = 2

    def __init__(self) -> None:
        self.observation_space = spaces.Discrete(3)
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[int, Info]:
        super().reset(seed=seed)
        self._time, self._door = 0, int(self.np_random.integers(2))
        return self.SILENCE, {}

    def step(self, action: Any) -> Step:
        self._time += 1
        if action != self.LISTEN:
            return self.SILENCE, -100.0 if action == self._door else 10.0, True, False, {}
        heard = self._door if self.np_random.random() < 0.85 else 1 - self._door
        return heard, -1.0, False, self._time >= 20, {}


class Inventory(gym.Env):
    """A shop orders up to 12 units a step for 100 steps, and each order arrives three steps later.

    Demand is Poisson with a hidden mean, 2 or 7, which changes one step in twenty. The agent sees its stock and the last
    demand. A unit left in stock costs 1, and a lost sale 9.
    """

    CAPACITY = 200

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, self.CAPACITY, (2,), np.float32)
        self.action_space = spaces.Discrete(13)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._time, self._stock, self._orders = 0, 10, deque([4, 4, 4])
        self._is_busy = bool(self.np_random.integers(2))
        return np.array([self._stock, 4], np.float32), {}

    def step(self, action: Any) -> Step:
        self._time += 1
        self._orders.append(int(action))
        available = min(self._stock + self._orders.popleft(), self.CAPACITY)
        if self.np_random.random() < 0.05:
            self._is_busy = not self._is_busy
        demand = int(self.np_random.poisson(7 if self._is_busy else 2))
        self._stock, lost_sales = max(available - demand, 0), max(demand - available, 0)
        cost = self._stock + 9 * lost_sales
        return np.array([self._stock, demand], np.float32), -float(cost), False, self._time >= 100, {}


class KeyDoor(gym.Env):
    """Two rooms of 7x7 cells, with a locked door between them. The agent sees its cell and whether it has the key.

    The key lies in a far corner of the first room, and the only reward in a corner of the second. An episode has 200 steps.
    """

    START, KEY, DOOR, GOAL = (5, 0), (0, 6), (7, 3), (14, 0)
    MOVES = ((1, 0), (-1, 0), (0, 1), (0, -1))

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, 14, (3,), np.float32)
        self.action_space = spaces.Discrete(len(self.MOVES))

    def _is_open(self, x: int, y: int) -> bool:
        if x == self.DOOR[0]:
            return (x, y) == self.DOOR and self._has_key
        return 0 <= x <= 14 and 0 <= y <= 6

    def _observation(self) -> np.ndarray:
        return np.array([*self._cell, self._has_key], np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._time, self._cell = 0, self.START
        self._has_key: bool = False
        return self._observation(), {}

    def step(self, action: Any) -> Step:
        self._time += 1
        right, down = self.MOVES[int(action)]
        if self._is_open(*(cell := (self._cell[0] + right, self._cell[1] + down))):
            self._cell = cell
        self._has_key |= self._cell == self.KEY
        arrived = self._cell == self.GOAL
        return self._observation(), float(arrived), arrived, self._time >= 200 and not arrived, {"is_success": arrived}


class Plane(gym.Env):
    """A point that is paid 1 for passing x = 25 within 60 steps, which random actions do not do.

    :param cost: What each step costs, for each unit of the action's norm.
    """

    def __init__(self, cost: float = 0.0) -> None:
        self.cost = cost
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._time, self._position = 0, self.np_random.uniform(-1, 1, 2)
        return self._position.astype(np.float32), {}

    def step(self, action: Any) -> Step:
        self._time += 1
        self._position += action
        arrived = bool(self._position[0] > 25)
        reward = arrived - self.cost * float(np.linalg.norm(action))
        return self._position.astype(np.float32), reward, arrived, self._time >= 60 and not arrived, {"is_success": arrived}


def plane_demonstration(seed: int) -> dict[str, list[Any]]:
    """An episode of :class:`Plane` that heads straight for the goal, as ``add_demonstrations`` takes it."""
    env, action = Plane(), np.array([1, 0], np.float32)
    observations, rewards = [env.reset(seed=seed)[0]], []
    terminations: list[bool] = []
    while not any(terminations):
        observation, reward, terminated, _, _ = env.step(action)
        observations.append(observation)
        rewards.append(reward)
        terminations.append(terminated)
    return {"observations": observations, "actions": [action] * len(rewards), "rewards": rewards, "terminations": terminations}


class LoadOptions(BaseCallback):
    """Gives a new run the options of a saved model. A resumed run has them already."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.source = source

    def _on_training_start(self) -> None:
        model: Any = self.model
        if model.num_timesteps == 0:
            model.load_options(self.source)

    def _on_step(self) -> bool:
        return True


class ReportArrival(gym.Wrapper):
    """Adds ``is_success`` to the ``info`` of an env that terminates at its goal, and only there."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, info | {"is_success": bool(terminated)}


def with_arrivals(env_id: str) -> gym.Env:
    return ReportArrival(gym.make(env_id))


def far_corner_maze() -> gym.Env:
    """PointMaze_Large-v3, from its top left cell to its bottom right one, where the episode ends."""
    from gymnasium_robotics.envs.maze.maps import LARGE_MAZE

    cells: list[list[Any]] = [list(row) for row in LARGE_MAZE]
    cells[1][1], cells[-2][-2] = "r", "g"
    return ReportArrival(gym.make("PointMaze_Large-v3", maze_map=cells, continuing_task=False))


def grid(env_id: str) -> gym.Env:
    """A MiniGrid task. The zoo evaluates with sampled actions if an entry point's name holds "minigrid", unlike ours."""
    return GridObservation(gym.make(f"minigrid:{env_id}"))


_TASKS: list[tuple[str, str, dict[str, Any]]] = [
    ("LongCue100", "LongCue", {"length": 100}),
    ("Tiger", "Tiger", {}),
    ("Inventory", "Inventory", {}),
    ("KeyDoor", "KeyDoor", {}),
    ("Plane", "Plane", {}),
    ("PlaneWithCost", "Plane", {"cost": 0.001}),
    ("MountainCarArrival", "with_arrivals", {"env_id": "MountainCar-v0"}),
    ("MountainCarContinuousArrival", "with_arrivals", {"env_id": "MountainCarContinuous-v0"}),
    ("PointMazeFarCorner", "far_corner_maze", {}),
    ("GridMemoryS7", "grid", {"env_id": "MiniGrid-MemoryS7-v0"}),
    ("GridDoorKey8x8", "grid", {"env_id": "MiniGrid-DoorKey-8x8-v0"}),
]
for _name, _entry_point, _arguments in _TASKS:
    gym.register(f"{_name}-v0", f"{__name__}:{_entry_point}", kwargs=_arguments)

gym.register(
    "SparseHalfCheetahBehind-v0", gym.spec("SparseHalfCheetah-v0").entry_point, max_episode_steps=200, kwargs={"goal": -15.0}
)
