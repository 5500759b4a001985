"""A replay ring that knows where episodes begin and stores each observation once."""

import math
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize

from sb3_options.replay.hindsight import INFO_BYTES, Hindsight, NewGoals, encode_info
from sb3_options.replay.images import CompressedImages
from sb3_options.support.spaces import Observation, ObservationLayout, TensorObservation, action_size, join, map_parts, parts

#: The shape and the dtype of one entry of a column.
ColumnSpec = tuple[tuple[int, ...], np.dtype]
#: What is known of a state before acting in it: the observation's parts and the illegal actions, by column name.
Frame = dict[str, np.ndarray]

ILLEGAL_ACTIONS = "illegal_actions"


class Column:
    """Shows one of the buffer's columns as an attribute, as SB3's buffers do."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, buffer: "EpisodeBuffer", owner: type | None = None) -> np.ndarray:
        return self if buffer is None else buffer.columns[self.name]

    def __set__(self, buffer: "EpisodeBuffer", values: np.ndarray) -> None:
        buffer.columns[self.name][:] = values


class EpisodeBuffer(ReplayBuffer):
    """A ring of ``buffer_size // n_envs`` rows, with one transition per env in each.

    A transition's next observation is the one in the following row. Where there is no such row (the episode ended
    or was cut, or the row is the newest), it is in the side table ``final_frames``. ``episode_steps`` counts from 0 in
    each unbroken run of transitions, so a row never changes once written. Memory is allocated on first use, and images
    are compressed.

    :param buffer_size: The most transitions to keep, over all envs.
    :param optimize_memory_usage: Observations are stored once with either value.
    :param handle_timeout_termination: Bootstrap from the last observation when a time limit ends an episode.
    :param n_steps: The number of rewards that a sampled return sums.
    :param gamma: The discount of those returns.
    :param hindsight: Relabels the goals of sampled steps.
    """

    actions = Column()  # type: ignore[assignment]
    rewards = Column()  # type: ignore[assignment]
    dones = Column()  # type: ignore[assignment]
    timeouts = Column()  # type: ignore[assignment]
    episode_steps = Column()
    #: The share of returns that sum ``n_steps`` rewards. The others hold one.
    multi_step_share = 1.0
    #: It rises by one with each row that is written, and by a whole lap when all are forgotten.
    rows_written = 0

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float = 0.99,
        hindsight: Hindsight | None = None,
    ) -> None:
        # SB3's constructors would allocate every observation twice, and know no Tuple spaces.
        self.buffer_size = max(buffer_size // n_envs, 1)
        self.observation_space = observation_space
        self.action_space = action_space
        self.device = get_device(device)
        self.n_envs = n_envs
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = n_steps
        self.gamma = gamma
        self.hindsight = hindsight
        self.layout = ObservationLayout(observation_space)
        self.obs_shape = join(self.layout.shapes, observation_space)
        self.action_dim = math.prod(action_space.shape or ())
        self.reset()

    def reset(self) -> None:
        """Forget every transition."""
        super().reset()
        self.rows_written += self.buffer_size
        self.__dict__.pop("columns", None)
        self.final_frames: dict[tuple[int, int], Frame] = {}
        self.masked = False
        self.cut_episodes()

    def cut_episodes(self) -> None:
        """End the open episodes as truncated: no window or return will join them to what is added next."""
        self._open = np.zeros(self.n_envs, dtype=bool)

    def reopen_episodes(self) -> None:
        """Undo :meth:`cut_episodes`."""
        if self.size() > 0:
            self._open = self.dones[self.pos - 1] == 0

    def frame_specs(self) -> dict[str, ColumnSpec]:
        """The columns that describe a state."""
        specs = {f"observations/{key}": (shape, self.layout.dtypes[key]) for key, shape in self.layout.shapes.items()}
        if self.masked:
            specs[ILLEGAL_ACTIONS] = ((action_size(self.action_space),), np.dtype(bool))
        return specs

    def column_specs(self) -> dict[str, ColumnSpec]:
        """Every column. The classes in :mod:`~sb3_options.replay.carried` add what a policy carries from step to step."""
        return {
            **self.frame_specs(),
            "actions": ((self.action_dim,), np.dtype(np.float32 if isinstance(self.action_space, spaces.Box) else np.int64)),
            **dict.fromkeys(("rewards", "dones", "timeouts"), ((), np.dtype(np.float32))),
            "episode_steps": ((), np.dtype(np.int64)),
            **({"infos": ((), np.dtype(f"S{INFO_BYTES}"))} if self.hindsight and self.hindsight.copy_info_dict else {}),
        }

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The arrays, each of shape (rows, envs, ...)."""
        return {name: self._allocate(name, spec) for name, spec in self.column_specs().items()}

    def _allocate(self, name: str, spec: ColumnSpec) -> np.ndarray | CompressedImages:
        shape = (self.buffer_size, self.n_envs, *spec[0])
        return CompressedImages(shape) if self._is_compressed(name) else np.zeros(shape, spec[1])

    def _is_compressed(self, name: str) -> bool:
        return any(name == f"observations/{key}" and self.layout.is_image(key) for key in self.layout.shapes)

    def view(self, rows: slice) -> dict[str, Any]:
        """Some rows of each column, without a copy."""
        return {name: one.view(rows) if isinstance(one, CompressedImages) else one[rows] for name, one in self.columns.items()}

    @property
    def observations(self) -> Observation:  # type: ignore[override]
        return self._observation(self.columns)

    @property
    def next_observations(self) -> Observation:  # type: ignore[override]
        """The filled rows' next observations. They are not stored, so this builds a copy."""
        frames = {name: np.roll(self.columns[name][: self.size()], -1, axis=0) for name in self.frame_specs()}
        for place, final in self.final_frames.items():
            for name, values in frames.items():
                values[place] = final[name]
        return self._observation(frames)

    @property
    def row_bytes(self) -> int:
        """The memory that one row takes before compression."""
        return self.n_envs * sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in self.column_specs().values())

    def enable_masks(self) -> None:
        """Start storing action masks. Every action of the transitions stored so far counts as legal."""
        if not self.masked:
            self.masked = True
            spec = self.frame_specs()[ILLEGAL_ACTIONS]
            self.columns[ILLEGAL_ACTIONS] = self._allocate(ILLEGAL_ACTIONS, spec)
            for frame in self.final_frames.values():
                frame[ILLEGAL_ACTIONS] = np.zeros(*spec)

    def add(  # type: ignore[override]
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
        state: tuple[np.ndarray, ...] | None = None,
        next_state: tuple[np.ndarray, ...] | None = None,
        action_masks: np.ndarray | None = None,
        next_action_masks: np.ndarray | None = None,
    ) -> None:
        """Add one transition per env. One that does not start where the last ended begins a new episode.

        :param action: Scaled to [-1, 1], or a discrete action's index from 0.
        :param state: The policy's state before the step, and ``next_state`` after it.
        :param action_masks: The legal actions at ``obs``, and ``next_action_masks`` at ``next_obs``.
            A row of the latter that is all false means that they are unknown.
        """
        if state is None:
            warnings.warn(
                "A transition without the policy's state is filed under option 0, with an empty memory. "
                "Use model.add_demonstrations, which works both out.",
                stacklevel=2,
            )
        if action_masks is not None:
            self.enable_masks()
        frame, next_frame = self._frame(obs, action_masks), self._frame(next_obs, next_action_masks)
        previous = (self.pos - 1) % self.buffer_size
        continues = self._open.copy()
        for env in np.flatnonzero(continues).tolist():
            final = self.final_frames[previous, env]
            continues[env] = all(final[name].tobytes() == values[env].tobytes() for name, values in frame.items())
        row = {
            **frame,
            "actions": np.reshape(action, (self.n_envs, self.action_dim)),
            "rewards": reward,
            "dones": done,
            "timeouts": [self.handle_timeout_termination and info.get("TimeLimit.truncated", False) for info in infos],
            "episode_steps": np.where(continues, self.episode_steps[previous] + 1, 0),
            **self.state_entries(state, next_state, continues),
        }
        if "infos" in self.columns:
            row["infos"] = [encode_info(info) for info in infos]
        for name, values in row.items():
            self.columns[name][self.pos] = values
        for env in range(self.n_envs):
            if continues[env]:
                del self.final_frames[previous, env]
            self.final_frames[self.pos, env] = {name: np.array(values[env]) for name, values in next_frame.items()}
        self._open = ~np.asarray(done, dtype=bool).reshape(self.n_envs)
        self._advance(1)

    def add_episodes(self, columns: dict[str, np.ndarray], final_frames: dict[tuple[int, int], Frame]) -> None:
        """Write rows that neither continue an episode nor leave one open. The columns that are not given hold zeros.

        :param final_frames: By (given row, env), the frames after each run of steps.
        """
        rows = (self.pos + np.arange(len(columns["rewards"]))) % self.buffer_size
        for name, column in self.columns.items():
            column[rows] = columns.get(name, np.zeros((), column.dtype))
        kept = {
            place: frame for place, frame in self.final_frames.items() if (place[0] - self.pos) % self.buffer_size >= len(rows)
        }
        blank = {name: np.zeros(*spec) for name, spec in self.frame_specs().items()}
        self.final_frames = kept | {(int(rows[row]), env): blank | frame for (row, env), frame in final_frames.items()}
        self._advance(len(rows))
        self.cut_episodes()

    def _advance(self, n_rows: int) -> None:
        laps, self.pos = divmod(self.pos + n_rows, self.buffer_size)
        self.full = self.full or laps > 0
        self.rows_written += n_rows

    def terminations(self) -> np.ndarray:
        """For each filled row and env, whether the task ended there, as opposed to a time limit."""
        return self.dones[: self.size()] > self.timeouts[: self.size()]

    def largest_option(self) -> int:
        """The highest option among the stored transitions, or -1 if they have none."""
        return int(self.columns["options"][: self.size()].max(initial=-1)) if "options" in self.columns else -1

    def state_entries(
        self, state: tuple[np.ndarray, ...] | None, next_state: tuple[np.ndarray, ...] | None, continues: np.ndarray
    ) -> dict[str, Any]:
        """A new row's entries in the subclass's columns. ``continues`` marks the envs whose episode goes on."""
        return {}

    def _frame(self, observation: Any, action_masks: np.ndarray | None) -> Frame:
        frame = {f"observations/{key}": part for key, part in self.layout.as_stored(observation).items()}
        if self.masked:
            shape = (self.n_envs, action_size(self.action_space))
            frame[ILLEGAL_ACTIONS] = (
                np.zeros(shape, bool) if action_masks is None else np.logical_not(action_masks).reshape(shape)
            )
        return frame

    def _observation(self, frame: Frame) -> Observation:
        return join({key: frame[f"observations/{key}"] for key in self.layout.shapes}, self.observation_space)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Draw a batch uniformly. With ``env``, observations and rewards are normalised by it."""
        if self.size() == 0:
            raise ValueError("The replay buffer is empty. Collect or load some transitions before sampling.")
        return self._get_samples(np.random.randint(self.size(), size=batch_size), env)

    def draw_horizons(self, shape: tuple[int, ...]) -> np.ndarray | int:
        """The most rewards that each of so many returns is to sum."""
        if self.n_steps == 1 or self.multi_step_share == 1:
            return self.n_steps
        return np.where(np.random.random(shape) < self.multi_step_share, self.n_steps, 1)

    def steps_ahead(self, rows: np.ndarray, envs: np.ndarray, limit: int) -> np.ndarray:
        """How many consecutive transitions of one episode start at each row: from 1 to ``limit``."""
        following = (rows + np.arange(1, limit)[:, None]) % self.buffer_size
        linked = (self.episode_steps[following, envs] > 0) & (following != self.pos)
        return 1 + np.logical_and.accumulate(linked).sum(0)

    def steps_behind(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """How many earlier steps of each row's episode are still stored."""
        oldest = self.pos if self.full else 0
        return np.minimum(self.episode_steps[rows, envs], (rows - oldest) % self.buffer_size)

    def steps_to_end(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """How many later steps of each row's episode are stored. It bisects, since an episode can be long."""
        found, stored = np.zeros_like(rows), (self.pos - 1 - rows) % self.buffer_size
        for jump in 2 ** np.arange(int(self.size()).bit_length())[::-1]:
            ahead = np.minimum(found + jump, stored)
            same = self.episode_steps[(rows + ahead) % self.buffer_size, envs] == self.episode_steps[rows, envs] + ahead
            found = np.where(same, ahead, found)
        return found

    def read_next(self, name: str, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """One part of the frames that follow the given steps."""
        values = self.columns[name][(rows + 1) % self.buffer_size, envs]
        for index in np.flatnonzero(self.steps_ahead(rows, envs, 2) == 1):
            values[index] = self.final_frames[rows[index], envs[index]][name]
        return values

    def read(self, name: str, rows: np.ndarray, envs: np.ndarray) -> th.Tensor:
        """A column's entries, at rows that may have run past the ring's end."""
        return th.from_numpy(self.columns[name][rows % self.buffer_size, envs])

    def read_frames(
        self,
        rows: np.ndarray,
        envs: np.ndarray,
        offsets: np.ndarray,
        lengths: np.ndarray,
        env: VecNormalize | None,
        goals: NewGoals | None = None,
    ) -> tuple[TensorObservation, th.Tensor | None]:
        """Observations and action masks at ``offsets`` (times, batch) from each row. A run's last frame pads its end."""
        indices = (rows + offsets) % self.buffer_size
        frames = {name: self.columns[name][indices, envs] for name in self.frame_specs()}
        beyond = offsets >= lengths
        for column in np.flatnonzero(beyond.any(0)):
            final = self.final_frames[(rows[column] + lengths[column] - 1) % self.buffer_size, envs[column]]
            for name, values in frames.items():
                values[beyond[:, column], column] = final[name]
        if goals is not None:
            goals.show(frames)
        observations = self._normalize_obs(self._observation(frames), env)
        return map_parts(th.from_numpy, observations), th.from_numpy(~frames[ILLEGAL_ACTIONS]) if self.masked else None

    def read_parts(
        self, keys: list[str], rows: np.ndarray, envs: np.ndarray, env: VecNormalize | None, goals: NewGoals | None
    ) -> dict[str, th.Tensor]:
        """Some parts of the observations at (times, batch) rows. The others, such as images, would take far longer."""
        rows = rows % self.buffer_size
        # A VecNormalize needs every part, so one step stands in for those that are not wanted.
        frames = {}
        for key, shape in self.layout.shapes.items():
            column, wanted = self.columns[name := f"observations/{key}"], rows if key in keys else rows[:1]
            if isinstance(column, CompressedImages):
                frames[name] = column[wanted, envs]
            else:
                # This is several times as quick as indexing, and the rows can be many.
                frames[name] = column.reshape(-1, *shape).take(wanted * self.n_envs + envs, axis=0)
        if goals is not None:
            goals.show(frames)
        observations = parts(self._normalize_obs(self._observation(frames), env))
        return {key: th.from_numpy(observations[key]) for key in keys}

    def read_returns(
        self, rows: np.ndarray, envs: np.ndarray, horizons: np.ndarray, env: VecNormalize | None, goals: NewGoals | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The discounted sum of ``horizons`` rewards from each row, and whether the last of them ended the task."""
        last = (rows + horizons - 1) % self.buffer_size
        steps = np.arange(horizons.max()).reshape(-1, *[1] * rows.ndim)
        summed = (rows + np.minimum(steps, horizons - 1)) % self.buffer_size
        rewards = self.rewards[summed, envs]
        if goals is not None:
            goals.pay(self, rewards, summed, envs)
        rewards = self._normalize_reward(rewards, env)
        returns = (
            rewards[0] if len(steps) == 1 else (rewards * self.gamma**steps * (steps < horizons)).sum(0, dtype=np.float32)
        )
        return returns, self.dones[last, envs] * (1 - self.timeouts[last, envs])
