"""Small envs with known answers, and quick models."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_options import AHP, DAC, DVRL, IOPG, MOPG, OC, PPOC, SVQN, VMOC, ResumableCheckpoint
from sb3_options.learner import replay_statistics

FIXTURES = Path(__file__).parent / "fixtures"
VERSION_1 = FIXTURES / "v1"
ROOT = FIXTURES.parent.parent
BOTH = [VMOC, SVQN]
ON_POLICY = [OC, PPOC, DAC, AHP, IOPG, MOPG, DVRL]
BOX = spaces.Box(-2, 3, (2,), np.float32)
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
GRID = spaces.MultiDiscrete(np.full((5, 5), 3))
OBSERVATIONS = {
    "matrix": spaces.Box(-1, 1, (2, 3), np.float64),
    "scalar": spaces.Box(-1, 1, ()),
    "discrete": spaces.Discrete(3, start=1),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[-1, 5], [0, 1]]),
    "binary": spaces.MultiBinary([2, 2]),
    "image": IMAGE,
    "dict": spaces.Dict({"image": IMAGE, "vector": BOX, "word": spaces.Discrete(2, start=-1)}),
    "tuple": spaces.Tuple([spaces.Discrete(2), IMAGE, BOX]),
}
ACTIONS = {"discrete": spaces.Discrete(3, start=1), "box": spaces.Box(1, 4, (2, 2), np.float64)}


def small(algorithm, env, policy="MultiInputPolicy", policy_kwargs=None, **kwargs):
    """The agent that users get, with small networks. It starts learning after 20 steps."""
    settings = {"learning_starts": 20, "buffer_size": 1000, "batch_size": 8, "train_freq": 4, "seed": 0, "device": "cpu"}
    if issubclass(algorithm, VMOC):
        sizes = {"net_arch": {"pi": [16], "qf": [16], "option_pi": [8], "option_qf": [8]}, "embedding_dim": 4}
    else:
        settings["sequence_length"] = 4
        sizes = {"net_arch": [16], "hidden_size": 8} | ({"latent_dim": 4} if issubclass(algorithm, SVQN) else {})
    return algorithm(policy, env, policy_kwargs=sizes | (policy_kwargs or {}), **(settings | kwargs))


def with_skills(env, policy_kwargs=None, **kwargs):
    return small(VMOC, env, policy_kwargs=policy_kwargs, **kwargs)


def with_territories(env, policy_kwargs=None, **kwargs):
    return with_skills(env, {"option_type": "territories"} | (policy_kwargs or {}), **kwargs)


def with_memory(env, policy_kwargs=None, **kwargs):
    """A small VMOC whose options have memory."""
    memory = {"rnn_type": "gru", "hidden_size": 8}
    return with_skills(env, memory | (policy_kwargs or {}), **{"sequence_length": 4} | kwargs)


def on_policy(algorithm, env, **kwargs):
    """A small on-policy model that updates every eight steps."""
    settings = {"n_steps": 8, "seed": 0, "device": "cpu"}
    if algorithm not in (OC, IOPG, DVRL):
        settings |= {"n_epochs": 2, "batch_size": 4}
    sizes = {"net_arch": [8]} | ({"n_particles": 3, "hidden_size": 8} if algorithm is DVRL else {})
    return algorithm("MultiInputPolicy", env, policy_kwargs=sizes, **(settings | kwargs))


#: Each kind of agent, from an env and settings.
AGENTS = {"skills": with_skills, "territories": with_territories, "memory": with_memory, "svqn": partial(small, SVQN)}
#: The same, with the on-policy ones.
EVERY_AGENT = AGENTS | {algorithm.__name__.lower(): partial(on_policy, algorithm) for algorithm in (DAC, OC, DVRL)}


def round_trip(model, make, folder):
    """A new model from ``make`` that has resumed this one's run, after that was saved, loaded and trained on."""
    model.save(folder / "model")
    model.save_replay_buffer(folder / "buffer")
    loaded = type(model).load(folder / "model", make().env)
    loaded.load_replay_buffer(folder / "buffer")
    assert th.equal(weights(loaded), weights(model)) and weights(loaded.learn(8, reset_num_timesteps=False)).isfinite().all()
    first, resumed = (make().learn(32, ResumableCheckpoint(folder / "run")) for _ in range(2))
    assert th.equal(weights(first), weights(resumed)) and first.replay_buffer.size() == resumed.replay_buffer.size()
    return resumed


def weights(model):
    # A checksum would turn any rounding into a large difference.
    return th.cat([value.flatten().cpu() for name, value in model.policy.state_dict().items() if "checksum" not in name])


def randomize(module, scale=0.5):
    """Critics start at zero, which would hide most mistakes."""
    with th.no_grad():
        for parameter in module.parameters():
            parameter.normal_(std=scale)


def collected(algorithm=SVQN, env=None, steps=12, policy_kwargs=None, **kwargs):
    """A recurrent model with random weights that has played without learning. Unless asked, it has a plain core."""
    policy_kwargs = {"use_changes": False, "echo": False} | (policy_kwargs or {})
    model = small(algorithm, env or Counter(6), policy_kwargs=policy_kwargs, learning_starts=999, train_freq=1, **kwargs)
    randomize(model.policy, 0.2)
    return model.learn(steps)


def window(model, row):
    return model.replay_buffer.windows(np.array([row]), np.array([0]))


def beliefs_of(model, batch):
    """What the policy would act on: (time, windows, size)."""
    policy = model.policy
    features = policy.encoder(batch.observations.flatten(0, 1)).unflatten(0, batch.observations.shape[:2])
    return policy.belief.for_acting(policy.belief.observe(features, batch.previous_actions, batch.states)[0])


def take_statistics(model, of_observations=False):
    """Those of the whole buffer, as a first update would."""
    model.policy.update_statistics(*replay_statistics.sample(model.replay_buffer, None, False), of_observations)
    return model


class StopAt(BaseCallback):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def _on_step(self):
        return self.num_timesteps != self.step


class Crash(Exception):
    pass


class At(BaseCallback):
    """Calls a function at the start of the rollout that follows ``step``, or else during that step."""

    def __init__(self, step, function, in_step=False):
        super().__init__()
        self.step, self.function, self.in_step = step, function, in_step

    def _on_rollout_start(self):
        if self.model.num_timesteps == self.step and not self.in_step:
            self.function(self.model)

    def _on_step(self):
        if self.num_timesteps == self.step and self.in_step:
            self.function(self.model)
        return True


def crash(model):
    raise Crash


def crashed(model, folder, step, callbacks=(), total=120, save_freq=16):
    with pytest.raises(Crash):
        model.learn(total, [ResumableCheckpoint(folder, save_freq), *callbacks, At(step, crash)], log_interval=1)
    return model


class Counter(gym.Env):
    """Shows (episode number, step), pays step + 1, and records the actions that it gets."""

    def __init__(self, length=5, truncate=False, action_space=None):
        self.length, self.truncate, self.episode, self.actions = length, truncate, 0, []
        self.observation_space = spaces.Box(0, np.inf, (2,), np.float32)
        self.action_space = action_space or spaces.Discrete(3)

    def observe(self):
        return np.array([self.episode, self.time], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.time = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.time += 1
        over = self.time == self.length
        return self.observe(), float(self.time), over and not self.truncate, over and self.truncate, {}


class Sampled(Counter):
    """Shows random observations from any space."""

    def __init__(self, observation_space, action_space=None):
        super().__init__(7, True, action_space)
        self.observation_space = observation_space
        observation_space.seed(0)

    def observe(self):
        return self.observation_space.sample()


class Masked(gym.Env):
    """One of four actions is illegal, and the observation does not say which. Action k pays k."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(4)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def action_masks(self):
        return np.arange(4) != self.illegal

    def observe(self):
        self.illegal = self.np_random.integers(4)
        return np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        if action == self.illegal:
            raise RuntimeError("illegal action")
        self.time += 1
        return self.observe(), float(action), False, self.time == 10, {}

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


class Chain(gym.Env):
    """Two states in turn, with a time limit. Any action pays ``scale`` in the first and nothing in the second."""

    observation_space = spaces.Discrete(2)

    def __init__(self, action_space, scale):
        self.action_space, self.scale = action_space, scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time % 2, self.scale * (self.time % 2), False, self.time == 5, {}


class Recall(gym.Env):
    """Shows a sign, then nothing for two steps, and pays the last action times that sign."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, discrete):
        self.action_space = spaces.Discrete(3, start=-1) if discrete else spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.time = self.np_random.choice([-1, 1]), 0
        return np.float32([self.sign, 0]), {}

    def step(self, action):
        self.time += 1
        return (
            np.float32([0, self.time / 3]),
            self.sign * np.asarray(action).item() * (self.time == 3),
            self.time == 3,
            False,
            {},
        )


gym.register("Masked-v0", Masked)
