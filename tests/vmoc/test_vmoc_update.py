"""A whole VMOC update on two states and two options, with every value set by hand."""

import math

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from pytest import approx
from scipy.special import expit
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.nn.utils import parameters_to_vector

from helpers import BOX, Counter, randomize, with_territories
from sb3_options.learner.perception import perceive_steps
from sb3_options.replay.views import OptionSamples
from sb3_options.vmoc import MlpOptionPolicy
from sb3_options.vmoc.backup import OptionValueBackup
from sb3_options.vmoc.paper import OBJECTIVES

LOG2 = math.log(2)
#: Return per unit of a critic's output, before any reward has been seen.
UNIT = 10
SCALAR = {"critic_type": "scalar"}
#: [state][option], and [state][action][option]. The second twin is higher by 1.
OPTION_VALUES, ACTION_VALUES = [[1, 2], [3, 7]], [[[1, 2], [5, 8]], [[0, 0], [0, 0]]]


def set_table(critic, table):
    own = th.tensor(table).float().reshape(2, -1, 2)
    weight = th.cat([th.zeros_like(own[..., :1]), own], dim=-1).flatten(1)
    critic.twins.output.weight.data = th.stack([weight, weight + th.tensor([1.0, 0, 0]).repeat(own.shape[1])]) / UNIT


def update(done=0.0, mi_coef=0.0, switch_cost=0.4, mi_form="information", option_target="fresh", last_option=None):
    """State 0 to state 1 by action 1 under option 0, for a reward of 1. Both policies are uniform.

    :return: The policy, the objectives and the batch.
    """
    arch = dict.fromkeys(["pi", "qf", "option_pi", "option_qf"], ())
    coefficients = {"ent_coef": 0.5, "option_ent_coef": 0.1, "switch_cost": switch_cost, "mi_coef": mi_coef}
    policy = MlpOptionPolicy(
        spaces.Discrete(2), spaces.Discrete(2), lambda _: 0.0, arch, n_options=2, option_type="territories", **coefficients
    )
    for parameter in policy.parameters():
        parameter.data.zero_()
    for name, table in (("option_critic", OPTION_VALUES), ("critic", ACTION_VALUES)):
        set_table(getattr(policy, name), table)
        set_table(getattr(policy, f"{name}_target"), 2 * np.array(table))
    rows = [[0], [[1]], [1], [[done]], [[1.0]], [[0.9]], [0], [-1]]
    samples = OptionSamples(*map(tensor, rows), last_options=None if last_option is None else tensor([last_option]))
    objective = OBJECTIVES[mi_form, option_target](policy.controller, "auto", "auto", 0.125)
    backup = OptionValueBackup(policy.controller)
    return policy, backup, objective, perceive_steps(policy.encoder, samples)


def critic_loss(**settings):
    _, backup, _, batch = update(**settings)
    return backup(batch).value.item()


def squared_error(values, targets):
    """Over both twins."""
    return np.mean([(np.array(values) + twin - targets) ** 2 for twin in (0, 1)]) / UNIT**2


@pytest.mark.parametrize("done", [0.0, 1.0])
def test_the_critic_regresses_on_the_target_option_values(done):
    # The target's lower twin gives 6 and 14 in state 1. A uniform choice switches half the time and has one bit.
    target = 1 + (1 - done) * 0.9 * (10 - 0.4 / 2 + 0.1 * LOG2)
    assert critic_loss(done=done) == approx(squared_error([5, 8], target), rel=1e-5)


@pytest.mark.parametrize("switch_cost", ["auto", "auto_0.4"])
def test_a_tuned_switch_cost_stays_out_of_the_values(switch_cost):
    assert critic_loss(switch_cost=switch_cost) == approx(squared_error([5, 8], 1 + 0.9 * (10 + 0.1 * LOG2)), rel=1e-5)


@pytest.mark.parametrize(("last_option", "switches"), [(0, 0.75), (1, 0.25)])
def test_a_return_of_several_steps_teaches_the_replayed_option_alone_and_goes_on_from_the_last(last_option, switches):
    policy, backup, _, batch = update(last_option=last_option)
    policy.option_actor.network.output.bias.data[1] = math.log(3)
    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    target = 1 + 0.9 * (0.25 * 6 + 0.75 * 14 - 0.4 * switches + 0.1 * entropy)
    assert backup(batch).value.item() == approx(squared_error([5], target), rel=1e-5)


def test_the_option_critic_and_the_actor_use_the_policy_s_own_action():
    _, _, objective, batch = update()
    objective.draw_options = lambda *_: (tensor([0]), 0)
    metrics = objective(batch).metrics
    soft_value = (1 + 5) / 2 + 0.5 * LOG2
    assert metrics["option_critic_loss"].item() == approx(squared_error([1], soft_value), rel=1e-5)
    assert metrics["actor_loss"].item() == approx(2 * 0.5 * LOG2 / UNIT)
    assert metrics["option_actor_loss"].item() == approx(LOG2)


@pytest.mark.parametrize(("ent_coef", "weight", "best"), [(0.5, 0.5 / UNIT, expit([8, 12]).sum()), (0.0, 1e-4, 2.0)])
def test_a_discrete_action_that_is_given_up_keeps_its_gradient_under_every_option(ent_coef, weight, best):
    policy, _, objective, batch = update()
    policy.temperature.start(ent_coef)
    # Action 1 is worth 4 more under option 0 and 6 more under option 1. It has a probability of e^-30.
    policy.actor.output.bias.data[1] = -30.0
    values = objective.draw_actions(batch, tensor([0])).soft_values
    assert values.item() == approx(-30 * weight * best, rel=1e-4)
    values.backward()
    assert policy.actor.output.bias.grad.tolist() == approx([-weight * best, weight * best], rel=1e-4)


def test_the_paper_s_target_uses_the_replayed_action_and_f():
    _, _, objective, batch = update(mi_coef=2.0, mi_form="posterior", option_target="replayed")
    metrics = objective(batch).metrics
    target = 10 + 0.5 * LOG2 - 2.0 * LOG2
    assert metrics["option_critic_loss"].item() == approx(squared_error([1], target), rel=1e-5)


@pytest.mark.parametrize("mi_form", ["information", "posterior"])
@pytest.mark.parametrize(("action", "log_density"), [(0.0, 2 * (3 - 0.5 * math.log(2 * math.pi))), (0.9, -6.0), (-1.0, -6.0)])
def test_a_replayed_action_far_in_the_tail_has_a_bounded_target(action, log_density, mi_form):
    settings = {"mi_form": mi_form, "option_target": "replayed", "policy_kwargs": SCALAR}
    model = with_territories(Counter(action_space=BOX), ent_coef=0.5, mi_coef=2.0, learning_starts=99, **settings).learn(20)
    for parameter in model.policy.parameters():
        parameter.data.zero_()
    batch = model._perceive(model.replay_buffer.sample(1)._replace(actions=th.full((1, 2), action), options=tensor([0])))
    # Narrow options, of which only the first is centred on 0. Unfloored, its log-density of the action 0.9 is -867.
    model.policy.controller.action_outputs = lambda _: tensor([[[mean, mean, -3.0, -3.0] for mean in (0.0, 0.5, 0.5, 0.5)]])
    error = model._objectives[-1](batch).metrics["option_critic_loss"].sqrt() * UNIT
    f = -math.log(1 + 3 * math.exp(-6 - log_density)) if mi_form == "posterior" else 0
    assert error.item() == approx(abs(-0.5 * log_density + 2.0 * f), rel=1e-4)


def test_the_option_policy_moves_toward_the_better_option():
    policy, _, objective, batch = update()
    objective(batch).value.backward()
    # Rows are the options' logits, then the bonus for staying; columns are the states.
    gradient = policy.option_actor.network.output.weight.grad
    assert (gradient[1] < 0).all() and (gradient[0] > 0).all()


@pytest.mark.parametrize("size", [6, 5])
def test_a_continuous_action_s_soft_value_is_a_twin_s_plus_the_entropy_bonus(size):
    model = with_territories(Counter(action_space=BOX), ent_coef=0.3, learning_starts=99, policy_kwargs=SCALAR).learn(20)
    policy, batch, rows = model.policy, model._perceive(model.replay_buffer.sample(size)), th.arange(size)
    randomize(policy, 0.1)
    options = rows % 4
    actions = model._objectives[-1].draw_actions(batch, options)
    mean, log_std = policy.controller.action_outputs(batch.features)[rows, options].chunk(2, dim=-1)
    bonus = -0.03 * TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(actions.draw.actions).sum(
        -1
    )
    first, second = policy.critic(th.cat([batch.features, actions.draw.actions], dim=1))[:, rows, 0, options]
    assert th.allclose(actions.lowest_soft_values, th.minimum(first, second) + bonus, atol=1e-4)
    # The twins take turns at the rows of a batch that they can share, so the recent ones at its end meet both.
    climbed = th.where(rows % 2 == 0, first, second) if size == 6 else (first + second) / 2
    assert th.allclose(actions.soft_values, climbed + bonus, atol=1e-4) and not th.allclose(first, second, atol=1e-3)
    actions.soft_values.sum().backward()
    assert all(parameter.grad is None for parameter in policy.critic.parameters())


@pytest.mark.parametrize(("switch_rate", "direction"), [(0.5, 1), (0.05, -1)])
def test_the_switch_cost_is_tuned_toward_the_target_duration(switch_rate, direction):
    model = with_territories(Counter(), target_duration=10, learning_starts=99).learn(20)
    before, model._switch_rate = model.policy.switch_weight.log_value.item(), switch_rate
    model.train(1)
    assert np.sign(model.policy.switch_weight.log_value.item() - before) == direction


@pytest.mark.parametrize(("mi_coef", "share"), [("auto", 0.25 + 0.75 * 0.25), (0, 0.25)])
def test_a_quarter_of_a_batch_is_recent_if_the_information_needs_it(mi_coef, share, monkeypatch):
    monkeypatch.setattr("sb3_options.replay.samplers._RECENT_STEPS", 10)
    model = with_territories(Counter(length=99), mi_coef=mi_coef, learning_starts=99, buffer_size=40).learn(44)
    times = model._prepare_update(4000)[0].observations[:, 1]
    assert (times >= 34).float().mean().item() == approx(share, abs=0.03) and times.min() == 4


@pytest.mark.parametrize(
    ("actions", "tau", "updates", "share"),
    [(BOX, "auto", 4999, 0.05), (BOX, "auto", 5000, 0.01), (BOX, 0.3, 4999, 0.3), (spaces.Discrete(2), "auto", 5000, 0.05)],
)
def test_the_targets_of_box_actions_are_quick_at_first(actions, tau, updates, share):
    model = with_territories(Counter(action_space=actions), tau=tau, learning_starts=99).learn(20)
    controller, model._n_updates = model.policy.controller, updates
    randomize(controller.critic)
    before = parameters_to_vector(controller.critic_target.parameters())
    model.train(1)
    online, after = (parameters_to_vector(critic.parameters()) for critic in (controller.critic, controller.critic_target))
    assert th.allclose(after - before, share * (online - before), atol=1e-6) and not th.equal(after, before)
