"""On a GPU: the CPU's numbers, the same again from CUDA graphs, and one copy to the device for each gradient step."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch as th
from stable_baselines3.common.utils import LinearSchedule

from helpers import (
    ACTIONS,
    AGENTS,
    BOTH,
    BOX,
    IMAGE,
    OBSERVATIONS,
    ON_POLICY,
    Counter,
    Masked,
    Sampled,
    on_policy,
    randomize,
    round_trip,
    small,
    weights,
    with_memory,
    with_skills,
    with_territories,
)
from sb3_options import ADRQN, DRQN, SVQN, VMOC, RecurrentSAC
from sb3_options.accelerate import graphs

pytestmark = [
    pytest.mark.skipif(not th.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("error:compile_update", "error:A CUDA graph"),
]


class Unrewarded(Counter):
    """Pays once in three episodes, so that skills and their chooser learn."""

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        return observation, float(terminated and self.episode % 3 == 0), terminated, truncated, info


def on_box(make, **settings):
    return lambda **more: make(Counter(action_space=BOX), **settings | more)


MODELS = {name: on_box(make) for name, make in AGENTS.items()} | {
    "sparse": lambda **more: with_skills(Unrewarded(12, action_space=BOX), **more),
    "masked options": lambda **more: with_territories(Masked(), n_steps=3, **more),
    "masked windows": lambda **more: small(SVQN, Masked(), burn_in=2, core_rate=0.5, **more),
    "dict": lambda **more: small(SVQN, Sampled(OBSERVATIONS["dict"], BOX), policy_kwargs={"rnn_type": "lstm"}, **more),
    "images": lambda **more: small(SVQN, Sampled(IMAGE), frame_dropout=0.5, **more),
    "changes": on_box(partial(small, SVQN), policy_kwargs={"use_changes": True}, burn_in=1, n_steps=2),
    "schedule": on_box(with_memory, learning_rate=LinearSchedule(2e-3, 0, 1), target_update_interval=3, max_grad_norm=0.1),
    "adamw": on_box(with_skills, policy_kwargs={"optimizer_class": th.optim.AdamW}, ent_coef="auto_0.1"),
    "drqn": lambda **more: small(DRQN, Counter(), **more),
    "adrqn": lambda **more: small(ADRQN, Counter(), **more),
    "sac_lstm": on_box(partial(small, RecurrentSAC)),
}


@pytest.fixture(autouse=True)
def exact_arithmetic():
    th.compiler.reset()
    with th.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def prepared(make, device="cuda", **settings):
    """A model with the same weights on any device, whose Adam does not blow up rounding errors."""
    model = make(device="cpu", train_freq=1, **settings)
    randomize(model.policy, 0.2)
    model.policy.optimizer.param_groups[0]["eps"] = 1e-3
    model.device = device
    return model


def go_on(model, steps):
    return model.learn(steps, log_interval=None, reset_num_timesteps=False)


def assert_alike(first, second, tolerance=1e-4):
    th.testing.assert_close(weights(first), weights(second), rtol=10 * tolerance, atol=tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_learns_what_a_cpu_does_from_the_same_random_numbers(name, monkeypatch):
    rand, randn = th.rand, th.randn
    monkeypatch.setattr(th, "rand", lambda *size, device="cpu": rand(*size).to(device))
    monkeypatch.setattr(th, "rand_like", lambda like: rand(like.shape).to(like.device))
    monkeypatch.setattr(th, "randn_like", lambda like: randn(like.shape).to(like.device))
    assert_alike(*(go_on(prepared(MODELS[name], device, record_update=False), 26) for device in ("cpu", "cuda")))


@pytest.mark.parametrize("name", MODELS)
def test_graphs_learn_what_plain_calls_do(name, monkeypatch):
    monkeypatch.setattr(graphs, "_LIFETIME", 8)
    replays = []
    replay = th.cuda.CUDAGraph.replay
    monkeypatch.setattr(th.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    captured, plain = (go_on(prepared(MODELS[name], record_update=flag), 80) for flag in (True, False))
    # Acting alone cannot reach this number.
    assert len(replays) > 60 and captured._runner._stepping.enabled
    assert_alike(captured, plain)
    assert captured.logger.name_to_value == pytest.approx(plain.logger.name_to_value, rel=1e-3, abs=1e-4)
    assert captured.policy.optimizer.state_dict()["param_groups"] == plain.policy.optimizer.state_dict()["param_groups"]


CHANGES = {
    "setting": lambda model: setattr(model, "ent_coef", 3.0),
    "tau": lambda model: setattr(model, "tau", 0.9),
    "rate": lambda model: setattr(model, "learning_rate", 0.02),
    "betas": lambda model: model.policy.optimizer.param_groups[0].update(betas=(0.1, 0.5)),
    "cleared moments": lambda model: model.policy.optimizer.state.clear(),
    "frozen": lambda model: model.policy.controller.actor.requires_grad_(False),
    "hook": lambda model: model.policy.encoder.register_forward_hook(lambda module, inputs, output: 2 * output),
    "device": lambda model: setattr(model, "device", "cpu"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_model_takes_effect_at_once(change):
    models = []
    for flag in (True, False):
        models.append(go_on(prepared(MODELS["skills"], record_update=flag), 40))
        assert not flag or models[0]._runner._stepping.is_replaying
        CHANGES[change](models[-1])
        go_on(models[-1], 16)
    assert_alike(*models)


def test_a_users_code_runs_at_every_step():
    calls = []

    class Counting(VMOC):
        def _losses(self, *arguments):
            calls.append(self._n_updates)
            return super()._losses(*arguments)

    small(Counting, Counter(), n_options=1, device="cuda", train_freq=1).learn(50)
    assert calls == list(range(30))


@pytest.mark.parametrize("optimizer", [th.optim.RMSprop, th.optim.SGD])
def test_other_optimisers_train_without_a_graph(optimizer):
    make = on_box(with_skills, policy_kwargs={"optimizer_class": optimizer})
    assert_alike(*(go_on(prepared(make, record_update=flag), 40) for flag in (True, False)))


def test_models_can_learn_in_threads():
    models = [MODELS[name](device="cuda", train_freq=1) for name in ("skills", "svqn")]
    with ThreadPoolExecutor() as pool:
        assert [model._n_updates for model in pool.map(partial(go_on, steps=60), models)] == [40, 40]


def test_a_bad_number_does_not_reach_the_weights_through_a_graph():
    model = go_on(prepared(MODELS["drqn"]), 40)
    before = [weight.clone() for weight in model.policy.network_parameters]
    model.replay_buffer.rewards[:] = float("inf")
    with pytest.raises(ValueError, match="diverged"):
        model.train(1)
    assert model._runner._stepping.is_replaying and all(map(th.equal, before, model.policy.network_parameters))


@pytest.mark.parametrize("name", ["skills", "sparse", "svqn", "images", "masked windows"])
@pytest.mark.parametrize("with_graphs", [True, False])
def test_an_optimiser_step_makes_one_copy_and_the_host_waits_only_for_the_metrics(name, with_graphs, monkeypatch):
    model = go_on(prepared(MODELS[name], record_update=with_graphs), 80)
    steps, repeat = [], model._runner.repeat
    monkeypatch.setattr(model._runner, "repeat", lambda *arguments: steps.append(1) or repeat(*arguments))
    # Outside of learn, train also looks whether anything else has changed the weights.
    model._is_learning = True
    model.train(12)
    steps.clear()
    with th.profiler.profile() as profile:
        model.train(8)
    events = [event.name for event in profile.events()]
    # VMOC also sends its options' shares, once.
    assert sum(name.startswith("Memcpy HtoD") for name in events) == len(steps) + isinstance(model, VMOC) >= 8
    assert events.count("cudaStreamSynchronize") == sum(name.startswith("Memcpy DtoH") for name in events) == 1


@pytest.mark.parametrize("record", [True, False])
@pytest.mark.parametrize("name", ["skills", "drqn"])
def test_compiled_losses_are_replayed_and_learn_what_plain_ones_do(name, record, monkeypatch):
    def spread(like):
        return (th.arange(1, like.numel() + 1, device=like.device) * 37 % 101 + 0.5).view(like.shape) / 101

    # The compiler reorders draws and drops unused ones, so both models get noise that depends on the shape alone.
    monkeypatch.setattr(th, "rand_like", spread)
    monkeypatch.setattr(th, "randn_like", lambda like: 3 * spread(like) - 1.5)
    th._dynamo.utils.counters.clear()
    compiled = go_on(prepared(MODELS[name], compile_update=True, record_update=record), 40)
    assert compiled._runner._stepping.is_replaying if record else not th._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    assert_alike(compiled, go_on(prepared(MODELS[name], record_update=False), 40), 1e-3)


@pytest.mark.parametrize("algorithm", ON_POLICY)
def test_on_policy_algorithms_learn_on_a_gpu(algorithm):
    model = on_policy(algorithm, Counter(action_space=BOX), device="cuda")
    before = weights(model).clone()
    after = weights(model.learn(24))
    assert after.isfinite().all() and not th.equal(before, after)


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize("with_graphs", [True, False])
def test_a_gpu_run_is_saved_and_resumed(name, with_graphs, tmp_path):
    make = partial(MODELS[name], device="cuda", record_update=with_graphs)
    assert round_trip(make().learn(80), make, tmp_path).device.type == "cuda"


@pytest.mark.parametrize("algorithm", BOTH)
@pytest.mark.parametrize("actions", ACTIONS)
def test_a_gpu_run_goes_on_on_a_cpu(algorithm, actions, tmp_path):
    model = small(algorithm, Sampled(OBSERVATIONS["dict"], ACTIONS[actions]), device="cuda").learn(80)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = algorithm.load(tmp_path / "model", model.env, device="cpu")
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert th.equal(weights(loaded), weights(model))
    assert loaded.learn(8, reset_num_timesteps=False)._n_updates == model._n_updates + 2
