"""The categorical critic and its backup, against torch's own layers and plain loops."""

import math

import numpy as np
import pytest
import torch as th
from pytest import approx
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn, tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from helpers import AGENTS, BOX, VERSION_1, Chain, Counter, randomize, small, weights, with_skills, with_territories
from sb3_options import VMOC
from sb3_options.losses.values import project_onto_atoms
from sb3_options.networks.categorical import CategoricalCritic, input_gains
from sb3_options.networks.normalization import StandardizeSpikes
from sb3_options.replay.returns import largest_return, terminating_share
from sb3_options.replay.samplers import rows_favouring_new

ATOMS = np.linspace(-5, 5, 51)


def as_torch_layers(critic, twin):
    """One twin of a critic with one hidden layer."""
    layer = critic.hidden[0]
    width, size = layer.weight.shape[1:]
    first, norm, last = nn.Linear(size, width, bias=False), nn.BatchNorm1d(width), nn.Linear(width, 51)
    first.weight.data, last.weight.data = layer.weight[twin].detach(), critic.output_weight[twin].detach()
    if critic.gains is not None:
        first.weight.data = first.weight.data * critic.gains
    norm.weight.data, norm.bias.data = (part.detach().view(-1, width)[twin] for part in (layer.scale, layer.shift))
    last.bias.data = critic.output_bias[twin, :, 0].detach()
    return nn.Sequential(first, norm, nn.ReLU(), last)


@pytest.mark.parametrize("gains", [th.ones(3), tensor([1.0, 1.0, 3.0])])
def test_each_twin_is_a_perceptron_with_batch_normalisation(gains):
    critic = CategoricalCritic(2, 3, 1, [4], nn.ReLU, gains)
    inputs, options = 2 * th.randn(16, 3) + 1, th.zeros(16, dtype=th.long)
    randomize(critic)
    expected = th.stack([as_torch_layers(critic, twin)(inputs) for twin in (0, 1)])
    for _ in range(1200):
        logits = critic.logits(inputs, options, slice(8))
    assert th.allclose(logits, expected[:, :8].mT, atol=1e-4)
    # The running statistics have become this batch's, and now serve a row on its own.
    means = expected[:, :1].softmax(-1) @ tensor(ATOMS).float()
    assert th.allclose(critic.values(inputs[:1], options[:1])[..., 0], means, atol=1e-3)


def test_a_return_is_shared_between_its_neighbours_and_clipped():
    projected = project_onto_atoms(tensor([[0.2], [0.4], [0.4]]), tensor([[-7.0], [0.25], [1.0]]), bound=1.0)
    assert projected.flatten().tolist() == approx([0.2, 0.3, 0.5])


@pytest.mark.parametrize("truncate", [False, True])
def test_the_losses_equal_a_plain_loop(truncate, monkeypatch):
    monkeypatch.setattr(th, "randn_like", th.ones_like)
    model = small(VMOC, Counter(3, truncate, BOX), n_options=1, n_steps=1, gamma=0.5, ent_coef=0.7, learning_starts=99).learn(
        8
    )
    controller, batch = model.policy.controller, model._perceive(model.replay_buffer._get_samples(np.arange(3)))
    randomize(controller, 0.3)
    controller.largest_return.fill_(7.0)

    def act(features):
        mean, log_std = controller.action_outputs(features)[:, 0].chunk(2, -1)
        actions = (mean + log_std.exp()).tanh()
        return actions, -TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(actions).sum(-1)

    actions, entropy = act(batch.next_features)
    pairs = th.cat([th.cat([batch.features, batch.actions], 1), th.cat([batch.next_features, actions], 1)])
    online, target = (
        th.stack([as_torch_layers(critic, twin)(pairs) for twin in (0, 1)]).softmax(-1).detach().numpy()
        for critic in (controller.critic, controller.critic_target)
    )
    total = 0.0
    for row in range(3):
        lowest, discount = min(target[:, 3 + row], key=lambda probs: probs @ ATOMS), 0.5 * (row < 2 or truncate)
        for atom, prob in zip(ATOMS, lowest, strict=True):
            value = np.clip((row + 1 + discount * 0.7 * entropy[row].item()) / 2 + discount * atom, -5, 5)
            total -= prob * np.maximum(1 - abs(ATOMS - value) / 0.2, 0) @ np.log(online[:, row]).mean(0) / 3
    assert model._objectives[0](batch).value.item() == approx(total, rel=1e-4)

    actions, entropy = act(batch.features)
    lowest = controller.critic.values(th.cat([batch.features, actions], 1), batch.options).amin(0)
    loss = model._objectives[1](batch).value
    assert loss.item() == approx(-(lowest.mean() + 0.7 / 2 * entropy.mean()).item(), rel=1e-4)
    loss.backward()
    assert all(parameter.grad is None for parameter in controller.critic.parameters())


@pytest.mark.parametrize(
    ("truncate", "largest", "share"), [(False, 2 + 0.5 * 3, 6 / 8), (True, 3 + 0.5 + 0.5 + 0.375 + 0.125, 0)]
)
def test_the_survey_of_a_buffer(truncate, largest, share):
    """Rewards are 1, 2, 3 in each episode. Two have ended, and one has had two steps."""
    env = make_vec_env(lambda: Counter(3, truncate, BOX), 2)
    buffer = small(VMOC, env, gamma=0.5, learning_starts=99).learn(16).replay_buffer
    assert (largest_return(buffer, None), terminating_share(buffer)) == approx((largest, share))


@pytest.mark.parametrize(
    ("env", "settings", "steps"),
    [
        (Counter(action_space=BOX), {}, 3),
        (Counter(truncate=True, action_space=BOX), {}, 1),
        (Counter(action_space=BOX), {"n_steps": 2}, 2),
        (Counter(), {}, 1),
    ],
)
def test_targets_of_box_actions_are_longer_where_episodes_terminate(env, settings, steps):
    assert small(VMOC, env, **settings).learn(40).replay_buffer.n_steps == steps


@pytest.mark.parametrize("agent", ["skills", "svqn"])
def test_as_many_returns_are_long_as_steps_are_from_episodes_that_terminated(agent):
    envs = DummyVecEnv([lambda truncate=truncate: Counter(50, truncate, BOX) for truncate in (False, True, True, True)])
    model = AGENTS[agent](envs, gamma=0.5, learning_starts=999).learn(400)
    model.train(1)
    discounts = model.replay_buffer.sample(4000).discounts
    # Only an episode's last two steps cannot have three rewards.
    assert float((discounts == 0.125).sum() / (discounts > 0).sum()) == approx(0.25 * 48 / 50, abs=0.03)


def test_the_policy_waits_its_turn():
    model = small(VMOC, Counter(action_space=BOX), learning_rate=0.1).learn(24)
    actor = model.policy.actor.trunk[0].weight
    for due in (False, True, False):
        before = actor.clone()
        model.train(1)
        assert th.equal(actor, before) != due


@pytest.mark.parametrize("rnn_type", [None, "gru"])
def test_weights_keep_unit_norm(rnn_type):
    policy = small(VMOC, Counter(action_space=BOX), learning_rate=0.1, policy_kwargs={"rnn_type": rnn_type}).learn(40).policy
    for weight in (policy.actor.trunk[0].weight, policy.critic.hidden[0].weight):
        assert th.allclose(weight.norm(dim=-1), tensor(1.0))


@pytest.mark.parametrize(("n_features", "n_actions", "gain"), [(17, 6, 1.0), (18, 2, 3.0), (348, 17, 5.0)])
def test_actions_weigh_more_the_more_features_there_are(n_features, n_actions, gain):
    assert input_gains(n_features, n_actions).tolist() == approx([1.0] * n_features + [gain] * n_actions)


@pytest.mark.parametrize(("setting", "rates"), [("auto", [6.5e-4, 3e-4]), (1e-3, [1e-3, 1e-3])])
def test_only_the_automatic_rate_falls_and_it_does_so_by_updates(setting, rates):
    model = small(VMOC, Counter(action_space=BOX), learning_rate=setting).learn(20)
    for model._n_updates, rate in zip((50_000, 500_000), rates, strict=True):
        assert model.learn(4, reset_num_timesteps=False).policy.optimizer.param_groups[0]["lr"] == approx(rate)


@pytest.mark.parametrize(("scale", "n_options"), [(0.01, 1), (100.0, 2)])
def test_values_come_out_in_units_of_return_at_any_reward_scale(scale, n_options):
    settings = {"gamma": 0.5, "tau": 0.1, "train_freq": 1, "batch_size": 32, "learning_rate": lambda left: 2e-2 * left}
    coefficients = {"ent_coef": 0.0, "option_ent_coef": 0.2 * scale, "switch_cost": 0, "mi_coef": 0}
    model = with_territories(Chain(BOX, scale), n_options=n_options, **settings, **coefficients).learn(500)
    assert model.option_values(0) / scale == approx(4 / 3 + 0.2 * math.log(n_options), rel=0.05)


def test_options_from_a_model_with_the_scalar_critic_load_into_a_new_model():
    donor = VMOC.load(VERSION_1 / "vmoc" / "model.zip")
    model = small(VMOC, Counter(action_space=BOX)).load_options(donor)
    actions = [one.predict(np.ones(2), deterministic=True, option=1)[0] for one in (model, donor)]
    assert np.array_equal(*actions) and weights(model.learn(28)).isfinite().all()


def flat(**kwargs):
    return with_skills(Counter(action_space=BOX), **({"n_options": 1, "learning_rate": 0.01} | kwargs))


def test_an_actor_that_is_trained_by_hand_before_learning_acts_as_it_was_taught():
    policy = flat().policy
    optimizer = th.optim.Adam(policy.actor.parameters(), 0.01)
    for _ in range(200):
        optimizer.zero_grad()
        (policy(th.ones(1, 2), deterministic=True) - 0.5).square().sum().backward()
        optimizer.step()
    taught = policy.to_env_actions(np.full((1, policy.head.size), 0.5))[0]
    assert policy.predict(np.ones(2), deterministic=True)[0] == approx(taught, abs=0.01)


def test_the_average_is_saved_handed_over_and_frozen_with_its_option(tmp_path):
    donor = flat(train_freq=1).learn(140)
    assert not th.equal(donor.policy.average.actor.output.bias, donor.policy.actor.output.bias)
    donor.save(tmp_path / "model")
    heir = flat(freeze_options=True, seed=1).load_options(donor).learn(40)
    for model in (VMOC.load(tmp_path / "model"), heir):
        assert np.array_equal(*(one.predict(np.ones(2), deterministic=True)[0] for one in (model, donor)))


@pytest.mark.parametrize(("one_in", "size"), [(2, 1.0), (10, 81 / 73), (1000, 0.577)])
@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_spikes_shrink_with_their_kurtosis_but_never_fade_away(one_in, size, unit):
    # A spike in ten has 3 deviations and a kurtosis of 73 / 9. One in two has lighter tails than a Gaussian.
    values, standardize = unit * (th.arange(1000) % one_in == 0).float()[:, None], StandardizeSpikes((1,))
    standardize.update(values)
    assert float(standardize(values)[0]) == approx(size, rel=0.01)


@pytest.mark.parametrize("steps", [400, 1300])
def test_half_of_the_favoured_rows_are_from_the_newest_quarter_and_the_oldest_still_come(steps):
    buffer = flat(learning_starts=steps).learn(steps).replay_buffer
    ages = (buffer.pos - 1 - rows_favouring_new(buffer, 100_000)) % buffer.buffer_size / buffer.size()
    assert ages.max() < 1
    assert [np.mean(ages < 0.01), np.mean(ages < 0.25), np.mean(ages >= 0.81)] == approx([0.1, 0.5, 0.1], abs=0.01)


@pytest.mark.parametrize("critic_type", ["categorical", "scalar"])
def test_new_steps_are_favoured_with_either_critic(critic_type):
    model = flat(learning_starts=400, policy_kwargs={"critic_type": critic_type}).learn(400)
    model.replay_buffer.rewards[:400, 0] = np.arange(400) >= 300
    model.n_steps = 1
    assert float(model._prepare_update(10_000)[0].rewards.mean()) == approx(0.5, abs=0.03)
