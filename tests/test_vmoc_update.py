"""A whole VMOC update on two states and two options, with every value set by hand."""

import math

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from pytest import approx
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from helpers import BOX, Counter, randomize, small
from sb3_options import VMOC
from sb3_options.vmoc import MlpOptionPolicy
from sb3_options.vmoc.buffer import OptionSamples
from sb3_options.vmoc.update import Objective, Update

LOG2 = math.log(2)
#: Return per unit of a critic's output, before any reward has been seen.
UNIT = 10
#: [state][option], and [state][action][option]. The second twin is higher by 1.
OPTION_VALUES, ACTION_VALUES = [[1, 2], [3, 7]], [[[1, 2], [5, 8]], [[0, 0], [0, 0]]]


def set_table(critic, table):
    own = th.tensor(table).float().reshape(2, -1, 2)
    weight = th.cat([th.zeros_like(own[..., :1]), own], dim=-1).flatten(1)
    critic.twins.output.weight.data = th.stack([weight, weight + th.tensor([1.0, 0, 0]).repeat(own.shape[1])]) / UNIT


def update(done=0.0, mi_coef=0.0, switch_cost=0.4, **objective):
    """State 0 to state 1 by action 1 under option 0, for a reward of 1. Both policies are uniform."""
    arch = dict.fromkeys(["pi", "qf", "option_pi", "option_qf"], ())
    coefficients = {"ent_coef": 0.5, "option_ent_coef": 0.1, "switch_cost": switch_cost, "mi_coef": mi_coef}
    policy = MlpOptionPolicy(spaces.Discrete(2), spaces.Discrete(2), lambda _: 0.0, arch, n_options=2, **coefficients)
    for parameter in policy.parameters():
        parameter.data.zero_()
    for name, table in (("option_critic", OPTION_VALUES), ("action_critic", ACTION_VALUES)):
        set_table(getattr(policy, name), table)
        set_table(getattr(policy, f"{name}_target"), 2 * np.array(table))
    rows = [[0], [[1]], [1], [[done]], [[1.0]], [[0.9]], [0], [-1]]
    return Update(policy, Objective(**objective), OptionSamples(*map(tensor, rows)), tensor([0, 0, 0.5, 0.5]))


def squared_error(values, targets):
    """Over both twins."""
    return np.mean([(np.array(values) + twin - targets) ** 2 for twin in (0, 1)]) / UNIT**2


@pytest.mark.parametrize("done", [0.0, 1.0])
def test_the_action_critic_regresses_on_the_target_option_values(done):
    # The target's twins average 6.5 and 14.5 in state 1. A uniform choice switches half the time and has one bit.
    target = 1 + (1 - done) * 0.9 * (10.5 - 0.4 / 2 + 0.1 * LOG2)
    assert update(done).losses()[1]["critic_loss"].item() == approx(squared_error([5, 8], target), rel=1e-5)


@pytest.mark.parametrize("switch_cost", ["auto", "auto_0.4"])
def test_a_tuned_switch_cost_stays_out_of_the_values(switch_cost):
    targets = update(switch_cost=switch_cost).action_targets() * UNIT
    assert targets.flatten().tolist() == approx([1 + 0.9 * (10.5 + 0.1 * LOG2)] * 2)


def test_the_option_critic_and_the_actor_use_the_policy_s_own_action():
    one = update()
    one.option_choice = tensor([[0.0], [-1e9]])
    _, metrics = one.losses()
    soft_value = (1 + 5) / 2 + 0.5 * LOG2
    assert metrics["option_critic_loss"].item() == approx(squared_error([1], soft_value), rel=1e-5)
    assert metrics["actor_loss"].item() == approx(-soft_value / UNIT)
    assert metrics["option_actor_loss"].item() == approx(LOG2)


def test_the_paper_s_target_uses_the_replayed_action_and_f():
    _, metrics = update(mi_coef=2.0, mi_form="posterior", option_target="replayed").losses()
    target = 10 + 0.5 * LOG2 - 2.0 * LOG2
    assert metrics["option_critic_loss"].item() == approx(squared_error([1], target), rel=1e-5)


@pytest.mark.parametrize("mi_form", ["information", "posterior"])
@pytest.mark.parametrize(("action", "log_density"), [(0.0, 2 * (3 - 0.5 * math.log(2 * math.pi))), (0.9, -6.0), (-1.0, -6.0)])
def test_a_replayed_action_far_in_the_tail_has_a_bounded_target(action, log_density, mi_form):
    model = small(VMOC, Counter(action_space=BOX), ent_coef=0.5, mi_coef=2.0, learning_starts=99).learn(20)
    for parameter in model.policy.parameters():
        parameter.data.zero_()
    batch = model.replay_buffer.sample(1)._replace(actions=th.full((1, 2), action))
    one = Update(model.policy, Objective(mi_form=mi_form, option_target="replayed"), batch, th.full((6,), 0.25))
    # Narrow options, of which only the first is centred on 0. Unfloored, its log-density of the action 0.9 is -867.
    one.action_outputs = tensor([[mean, mean, -3.0, -3.0] for mean in (0.0, 0.5, 0.5, 0.5)])[..., None]
    chosen = th.eye(4)[:, :1]
    target = one.option_targets(chosen, one._judge_actions(tensor([0]), chosen, None)) * UNIT
    f = -math.log(1 + 3 * math.exp(-6 - log_density)) if mi_form == "posterior" else 0
    assert target.item() == approx(-0.5 * log_density + 2.0 * f, rel=1e-4)


def test_the_option_policy_moves_toward_the_better_option():
    one = update()
    one.losses()[0].backward()
    # Rows are the options' logits, then the bonus for staying; columns are the states.
    gradient = one.policy.option_actor.network.output.weight.grad
    assert (gradient[1] < 0).all() and (gradient[0] > 0).all()


@pytest.mark.parametrize("size", [6, 5])
def test_a_continuous_action_s_soft_value_is_a_twin_s_plus_the_entropy_bonus(size):
    model = small(VMOC, Counter(action_space=BOX), ent_coef=0.3, learning_starts=99).learn(20)
    policy, batch, rows = model.policy, model.replay_buffer.sample(size), th.arange(size)
    randomize(policy, 0.1)
    one, options = Update(policy, Objective(), batch, th.full((6,), 0.25)), rows % 4
    mean, log_std = policy.action_outputs(batch.observations)[options, :, rows].chunk(2, dim=-1)
    th.manual_seed(1)
    action = (mean + log_std.exp() * th.randn(2, size).T).tanh()
    bonus = -0.3 / UNIT * TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(action).sum(-1)
    first, second = policy.action_critic(th.cat([batch.observations, action], dim=1))[:, options, rows]
    th.manual_seed(1)
    soft_values, lowest, *_ = one._judge_actions(options, th.eye(4)[:, options], None)
    assert th.allclose(lowest, th.minimum(first, second) + bonus, atol=1e-4)
    # The twins share out a batch that they can, and are averaged on any other.
    climbed = th.cat([first[:3], second[3:]]) if size == 6 else (first + second) / 2
    assert th.allclose(soft_values, climbed + bonus, atol=1e-4)
    soft_values.sum().backward()
    assert all(parameter.grad is None for parameter in policy.action_critic.parameters())


@pytest.mark.parametrize(("switch_rate", "direction"), [(0.5, 1), (0.05, -1)])
def test_the_switch_cost_is_tuned_toward_the_target_duration(switch_rate, direction):
    model = small(VMOC, Counter(), target_duration=10, learning_starts=99).learn(20)
    before, model._switch_rate = model.policy.switch_weight.log_value.item(), switch_rate
    model.train(1)
    assert np.sign(model.policy.switch_weight.log_value.item() - before) == direction


@pytest.mark.parametrize(("mi_coef", "share"), [("auto", 0.25 + 0.75 * 0.25), (0, 0.25)])
def test_a_quarter_of_a_batch_is_recent_if_the_information_needs_it(mi_coef, share, monkeypatch):
    monkeypatch.setattr("sb3_options.vmoc.buffer._RECENT_STEPS", 10)
    model = small(VMOC, Counter(length=99), mi_coef=mi_coef, learning_starts=99, buffer_size=40).learn(44)
    times = model._sample_batch(4000, None).observations[:, 1]
    assert (times >= 34).float().mean().item() == approx(share, abs=0.03) and times.min() == 4


def test_the_idle_target_action_critic_keeps_near_the_action_critic():
    model = small(VMOC, Counter(), train_freq=1).learn(120)
    pairs = zip(model.policy.action_critic_target.parameters(), model.policy.action_critic.parameters(), strict=True)
    assert model._n_updates == 100 and all(th.equal(*pair) for pair in pairs)
