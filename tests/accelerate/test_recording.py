"""An update that is replayed must give what the plain one does, and must not be replayed when it could not."""

import copy
from collections import namedtuple

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from helpers import BOTH, BOX, IMAGE, Counter, Masked, Sampled, randomize, small, weights
from sb3_options import DRQN, DSQN, SVQN, VMOC, RecurrentSAC
from sb3_options.accelerate.recording import Replayer, replayer

PARTS = spaces.Dict(a=spaces.Discrete(3, start=2), b=spaces.Box(-1, 1, (2, 2)), c=spaces.MultiBinary(2))
TERRITORIES = {"policy_kwargs": {"option_type": "territories"}}
PAPER = TERRITORIES | {"mi_form": "posterior", "option_target": "replayed", "ent_coef": 0.05, "switch_cost": "auto_0.1"}
CASES = {
    "vmoc-box": (VMOC, lambda: Counter(action_space=BOX), {}),
    "vmoc-scalar": (VMOC, lambda: Counter(action_space=BOX), {"policy_kwargs": {"critic_type": "scalar"}}),
    "vmoc-three-twins": (VMOC, lambda: Sampled(PARTS, BOX), {"batch_size": 9, "policy_kwargs": {"n_critics": 3}}),
    "vmoc-odd-batch": (VMOC, lambda: Counter(action_space=BOX), {"batch_size": 7, "n_options": 1, "max_grad_norm": 0.01}),
    "vmoc-wide": (VMOC, lambda: Counter(action_space=BOX), {"batch_size": 1200}),
    "vmoc-masks": (VMOC, Masked, {"policy_kwargs": {"activation_fn": nn.ELU}}),
    "vmoc-paper": (VMOC, lambda: Counter(action_space=BOX), PAPER),
    "vmoc-territories": (VMOC, Masked, TERRITORIES),
    "vmoc-frozen": (VMOC, Counter, TERRITORIES | {"freeze_options": True}),
    "svqn": (SVQN, lambda: Sampled(PARTS), {"burn_in": 2, "n_steps": 2}),
    "svqn-changes": (SVQN, lambda: Sampled(PARTS, BOX), {"burn_in": 2, "policy_kwargs": {"use_changes": True}}),
    # The distance of a stored image to itself is the root of a rounding error, which the two runs' explorers do not share.
    "dsqn-background": (
        DSQN,
        lambda: Sampled(IMAGE),
        {"policy": "MlpPolicy", "policy_kwargs": {"subtract_background": True, "use_novelty": False}},
    ),
    "svqn-box-lstm": (SVQN, lambda: Counter(action_space=BOX), {"policy_kwargs": {"rnn_type": "lstm"}}),
    "svqn-masks": (SVQN, Masked, {"balance_losses": False, "policy_kwargs": {"activation_fn": nn.Tanh}}),
    "dsqn": (DSQN, Counter, {}),
    "drqn": (DRQN, Counter, {}),
    "sac_lstm": (RecurrentSAC, lambda: Counter(action_space=BOX), {}),
}


@pytest.fixture(autouse=True)
def record_at_once(monkeypatch):
    monkeypatch.setattr(replayer, "_PATIENCE", 1)


def both_ways(script, algorithm=VMOC, make_env=Counter, **settings):
    """Run a script on two like models, of which only the first may replay. They must end alike."""
    models = []
    for enabled in (True, False):
        model = small(algorithm, make_env(), record_update=enabled, **settings)
        randomize(model.policy, 0.2)
        # With Adam's usual epsilon, a gradient that is only rounding error would make a whole step.
        model.policy.optimizer.param_groups[0]["eps"] = 1e-4
        script(model)
        models.append(model)
    assert th.allclose(weights(models[0]), weights(models[1]), rtol=1e-4, atol=2e-5)
    assert models[0].logger.name_to_value == pytest.approx(models[1].logger.name_to_value, rel=1e-3, abs=1e-5)
    return models[0]


@pytest.mark.parametrize("case", CASES)
def test_a_replayed_run_learns_what_a_plain_one_does(case):
    algorithm, make_env, settings = CASES[case]
    model = both_ways(lambda model: model.learn(60, log_interval=None), algorithm, make_env, **settings)
    assert model._runner._updating.is_replaying and model._runner._acting.is_replaying
    # What explores learns only while it runs.
    own = [model.policy.optimizer.state.get(weight) for weight in model.policy.controller.parameters()]
    assert {float(state["step"]) for state in own if state} == (
        {10, 5} if isinstance(model.action_space, spaces.Box) else {10}
    )


def swap_memory(model):
    for parameter in model.policy.parameters():
        parameter.data = parameter.data * 0.9


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "kl_coef", 5.0),
        lambda model: setattr(model, "ent_coef", 0.3),
        lambda model: setattr(model, "gamma", 0.5),
        lambda model: setattr(model, "batch_size", 3),
        lambda model: setattr(model, "lr_schedule", lambda _: 0.01),
        lambda model: model.policy.embedding.requires_grad_(False),
        lambda model: model.policy.embedding.__setitem__(1, nn.Tanh()),
        lambda model: model.policy.embedding.register_forward_hook(lambda _, __, output: 2 * output),
        lambda model: model.policy.embedding[0].weight.register_hook(th.neg),
        lambda model: model.policy.optimizer.register_step_post_hook(lambda *_: model.policy.embedding[0].bias.data.zero_()),
        lambda model: model.set_parameters(copy.deepcopy(model.get_parameters())),
        lambda model: model.policy.optimizer.state.clear(),
        swap_memory,
    ],
)
def test_a_change_in_mid_run_takes_effect(change):
    def script(model):
        model.learn(40)
        change(model)
        model.learn(28, reset_num_timesteps=False, log_interval=None)

    both_ways(script, SVQN)


class Annealed(SVQN):
    weight = 1.0

    def _losses(self, *arguments):
        loss, metrics = super()._losses(*arguments)
        return self.weight * loss, metrics | {"weight": th.ones(()) * self.weight}


def test_a_python_value_that_a_recording_froze_is_noticed(monkeypatch):
    monkeypatch.setattr(replayer, "_FIRST_CHECK", 4)
    model = small(Annealed, Counter(), train_freq=1).learn(40)
    assert model._runner._updating.is_replaying
    model.weight = 0.5
    with pytest.warns(UserWarning, match="record_update=False"):
        model.train(20)
    model.weight = 0.25
    model.train(1)
    assert model.logger.name_to_value["train/weight"] == 0.25


@pytest.mark.parametrize("wrap", [float, th.tensor, np.float32])
def test_any_kind_of_frozen_constant_is_noticed(wrap, monkeypatch):
    monkeypatch.setattr(replayer, "_FIRST_CHECK", 2)
    replay, factors = Replayer(nn.Identity()), [2.0] * 3 + [3.0] * 4
    with pytest.warns(UserWarning, match="has changed"):
        results = [replay(lambda x, factor=factor: x * wrap(factor), (th.ones(()),)).item() for factor in factors]
    assert results[-3:] == [3.0] * 3


@pytest.mark.filterwarnings("error:A Python value")
@pytest.mark.parametrize("case", CASES)
def test_checking_an_unchanged_recording_raises_no_alarm(case, monkeypatch):
    monkeypatch.setattr(replayer, "_FIRST_CHECK", 1)
    algorithm, make_env, settings = CASES[case]
    runner = small(algorithm, make_env(), **settings).learn(52)._runner
    assert runner._updating.is_replaying and runner._acting.is_replaying


class Counting(FlattenExtractor):
    calls = 0

    def forward(self, observations):
        Counting.calls += 1
        return super().forward(observations)


def test_a_user_s_module_runs_at_every_step():
    Counting.calls = 0
    model = small(SVQN, Counter(), policy_kwargs={"features_extractor_class": Counting, "use_novelty": False}).learn(60)
    assert Counting.calls == 60 + model._n_updates


@pytest.mark.parametrize("function", [lambda x: x * 2 if x.sum() > 0 else x * 3, lambda x: x[x > 0].sum()])
def test_a_function_whose_kernels_depend_on_values_is_not_replayed(function):
    replay = Replayer(nn.Identity())
    for values in ([1.0, 2.0], [1.0, 2.0], [1.0, 2.0], [-5.0, 1.0]):
        assert th.equal(replay(function, (th.tensor(values),)), function(th.tensor(values)))


def test_arguments_that_differ_only_in_their_container_get_recordings_of_their_own():
    replay, doubled = Replayer(nn.Identity()), namedtuple("Doubled", "values")
    batches = [(th.ones(()),)] * 3 + [doubled(th.ones(()))] * 3
    results = [replay(lambda batch: batch[0] * (1 + isinstance(batch, doubled)), (batch,)).item() for batch in batches]
    assert results == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("algorithm", BOTH)
def test_a_deep_copy_trains_its_own_weights(algorithm):
    model = small(algorithm, Counter()).learn(40)
    twin, before = copy.deepcopy(model), weights(model)
    twin.train(4)
    assert th.equal(weights(model), before) and not th.equal(weights(twin), before)


def test_each_stand_in_kernel_gives_what_torch_s_does():
    """On shapes and arguments that the algorithms do not happen to use, and with gradients."""
    functional = th.nn.functional

    def function(x, index):
        x = x.detach().requires_grad_()
        values = [
            *(x.sub(x[0], alpha=3), 2 - x, th.addcmul(x, x, x[:, :1], value=-0.5), x.abs().sqrt().reciprocal(), x**2, x**3),
            *(x.clamp(min=-0.2), x.clamp(-x[0].abs(), x[1].abs()), functional.hardtanh(x, -0.5, 0.3), x.tanh(), x.relu()),
            *(x.sum(), x.sum((0, -1), keepdim=True), x.mean(1), x.amin(0), x.amax(-1), x[0, 0, 0].sum(0), th.minimum(x, x[0])),
            *(
                x.roll(1, 1),
                x.roll(-4, -1),
                x.roll((1, 1), (0, 1)),
                th.stack([x, -x], -2),
                th.cat([x, x.exp()], -1),
                x[:, 1::2],
            ),
            *(functional.pad(x, (1, 2, 0, 1), value=7.0), functional.pad(x, (-1, 1)), x.softmax(1), x.log_softmax(-1)),
            *(
                th.lerp(x, x[0], 0.3),
                th.lerp(x, x[0], x.sigmoid()),
                th.where(x < 0.1, x, 2 * x),
                functional.threshold(x, 0.2, 5.0),
            ),
            *(functional.mse_loss(x, x.cos(), reduction=name) for name in ("mean", "sum", "none")),
            *(
                x[index, :, index],
                x.argmax(1),
                x.argmax(),
                x.div(0.3, rounding_mode="floor"),
                x * index[:, None, None],
                x.mT.clone(),
            ),
            *(
                functional.layer_norm(x, [5]),
                functional.layer_norm(x, [3, 5]),
                x.sum(1, dtype=th.float64),
                functional.softplus(30 * x, 2),
                x.flatten() @ x.flatten(),
                x.repeat(20, 1, 1).amax(-1, keepdim=True) + x.repeat(20, 1, 1).mT.contiguous().mT.sum(1)[:, None],
                x[0].repeat(30, 1) @ x[1].T / 99,
            ),
        ]
        return [value.detach() for value in values], th.autograd.grad(sum(value.sin().sum() for value in values), x)

    replay, generator = Replayer(nn.Identity()), th.Generator().manual_seed(0)
    for _ in range(4):
        arguments = th.randn(2, 3, 5, generator=generator), th.randint(-2, 2, (2,), generator=generator)
        th.testing.assert_close(replay(function, arguments), function(*arguments), atol=1e-4, rtol=1e-4)
    assert replay.is_replaying
