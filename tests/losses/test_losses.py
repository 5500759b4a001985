"""Each pure loss against numbers worked out by hand, or against torch.distributions."""

import math

import pytest
import torch as th
from gymnasium import spaces
from pytest import approx
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution, kl_divergence

from helpers import Counter, randomize, small
from sb3_options import SVQN
from sb3_options.accelerate.gradients import differentiate
from sb3_options.accelerate.optimization import GuardedOptimizer
from sb3_options.learner.objective import Transitions
from sb3_options.losses import options as option
from sb3_options.losses import values as losses
from sb3_options.networks import distributions
from sb3_options.networks.coefficient import Coefficient
from sb3_options.networks.heads import make_head
from sb3_options.networks.layers import Ensemble

LOG2 = math.log(2)
HEAD = make_head(spaces.Discrete(3))


def test_each_twin_is_regressed_on_the_target_and_padding_is_left_out():
    predictions, targets = tensor([[1.0, 2.0, 50.0], [3.0, 0.0, 50.0]]), tensor([2.0, 0.0, 0.0])
    assert losses.twin_loss(predictions, targets, tensor([1.0, 1.0, 0.0])).item() == approx((1 + 4 + 1 + 0) / 4)


def test_the_squashed_density_matches_torch():
    mean, log_std, unsquashed = tensor([0.3, -1.0]), tensor([-0.5, 0.2]), tensor([1.2, -2.0])
    expected = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(unsquashed.tanh()).sum()
    assert distributions.SquashedGaussian(th.cat([mean, log_std])).log_prob(unsquashed).item() == approx(
        expected.item(), abs=1e-4
    )


def test_stacked_twins_and_their_gradients_match_separate_perceptrons():
    twins, inputs = Ensemble(2, 3, 2, [4], th.nn.ReLU, layer_norm=True), th.randn(5, 3, requires_grad=True)
    randomize(twins)
    first, last = twins.hidden[0], twins.output
    hidden = [th.nn.functional.layer_norm(inputs @ first.weight[k] + first.bias[k], [4]).relu() for k in (0, 1)]
    expected, leaves = th.stack([hidden[k] @ last.weight[k] + last.bias[k] for k in (0, 1)]), [inputs, *twins.parameters()]
    gradients = [th.autograd.grad(values.sin().sum(), leaves) for values in (twins(inputs), expected)]
    assert th.allclose(twins(inputs), expected, atol=1e-5)
    assert all(th.allclose(*pair, atol=1e-5) for pair in zip(*gradients, strict=True))


def test_choices_follow_their_probabilities():
    th.manual_seed(0)
    drawn = distributions.choose(tensor([0.1, 0.2, 0.7]).log().expand(20_000, 3))
    assert (drawn.bincount() / 20_000).tolist() == approx([0.1, 0.2, 0.7], abs=0.01)


def test_the_soft_q_value_is_a_log_mean_exp():
    q, temperature = tensor([1.0, 2.0, 4.0]), tensor(2.0)
    value = losses.soft_q_value(HEAD.softmax(q, temperature, None), q, temperature, tensor(math.log(3)))
    assert value.item() == approx(2 * math.log((math.exp(0.5) + math.exp(1) + math.exp(2)) / 3))


@pytest.mark.parametrize(("temperature", "expected"), [(0.0, 2.0), (1.0, math.log((math.e + math.e**2) / 2))])
def test_an_illegal_action_with_the_largest_value_is_left_out(temperature, expected):
    q, masks, temperature = tensor([1.0, 2.0, 1e6]), tensor([True, True, False]), tensor(temperature)
    policy = HEAD.softmax(q, temperature, masks)
    assert policy.log_probs.exp()[2] == 0
    assert losses.soft_q_value(policy, q, temperature, policy.largest_entropy()).item() == approx(expected)


def test_td_targets_bootstrap_unless_the_task_ended():
    assert losses.td_targets(tensor([1.0, 2.0]), tensor([0.25, 0.0]), tensor([30.0, 40.0])).tolist() == [8.5, 2.0]


def test_only_a_target_that_needs_unknown_masks_is_dropped():
    masks = tensor([[True, False], [False, False], [False, False]])
    batch = Transitions(*[None] * 6, discounts=tensor([0.9, 0.9, 0.0]), next_action_masks=masks)
    assert batch.target_mask().tolist() == [1, 0, 1]


def test_the_kl_terms_match_torch():
    mean, log_std, prior_mean, prior_log_std = th.randn(4, 5, generator=th.Generator().manual_seed(0))
    posterior = Normal(mean, log_std.exp())
    expected = kl_divergence(posterior, Normal(prior_mean, prior_log_std.exp()))
    assert th.allclose(losses.gaussian_kl(mean, log_std, prior_mean, prior_log_std), expected, atol=1e-5)
    assert th.allclose(losses.standard_kl(mean, log_std), kl_divergence(posterior, Normal(0.0, 1.0)), atol=1e-5)


def test_relative_reconstruction_is_the_variance_left_unexplained_whatever_the_size():
    targets, predictions, mask = tensor([[0.0], [4.0], [99.0]]), tensor([[1.0], [3.0], [0.0]]), tensor([1.0, 1.0, 0.0])
    assert losses.reconstruction_error(predictions, targets, mask, relative=False).item() == approx(1.0)
    assert losses.reconstruction_error(predictions, targets, mask, relative=True).item() == approx(0.25)
    background = th.zeros(3, 100)
    large = [th.cat([part, background], dim=1) for part in (predictions, targets)]
    assert losses.reconstruction_error(*large, mask, relative=True).item() == approx(0.25)


def row(values):
    """A batch of one."""
    return tensor(values).float()[None]


def test_state_values_charge_for_a_switch_but_not_for_the_first_choice():
    log_probs = row([[0.75, 0.25], [0.5, 0.5], [0.5, 0.5]]).log()
    values = option.soft_state_values(log_probs, row([1, 3]), tensor(0.1), option.switch_costs(2, tensor(0.4)))
    uneven = -(0.75 * math.log(0.75) + 0.25 * math.log(0.25))
    assert values[0].tolist() == approx([1.5 - 0.1 + 0.1 * uneven, 2 - 0.2 + 0.1 * LOG2, 2 + 0.1 * LOG2])


def test_the_best_option_policy_is_a_softmax_of_values_less_costs():
    best = option.best_option_policy(row([0, LOG2]), tensor(1.0), option.switch_costs(2, tensor(LOG2)))
    assert best.flatten().tolist() == approx([1 / 2, 1 / 2, 1 / 5, 4 / 5, 1 / 3, 2 / 3])
    greedy = option.best_option_policy(row([0, 1]), tensor(0.0), option.switch_costs(2, tensor(2.0)))
    assert greedy[0, :, 1].tolist() == approx([0, 1, 1])


def test_the_option_policy_loss_is_a_weighted_cross_entropy():
    log_probs, best = row([[0.5, 0.5], [0.25, 0.75]]).log(), row([[1, 0], [1, 0]])
    assert option.cross_entropy(log_probs, best, row([0.5, 0.5])).item() == approx(1.5 * LOG2)


@pytest.mark.parametrize(
    ("in_state", "information"), [([[1, 0], [0, 1]], LOG2), ([[1, 0], [1, 0]], 0), ([[0.5, 0.5], [0.5, 0.5]], 0)]
)
def test_information_needs_several_options_that_depend_on_the_state(in_state, information):
    assert option.state_information(tensor(in_state).float()).item() == approx(information, abs=1e-6)


def test_the_information_bonus_shares_the_recent_states_out_even_if_one_option_is_likelier_in_all():
    # Option 0's log-odds in two old states and two recent ones. Those of the latter have mean 5 and deviation 1.
    in_state = tensor([[3.0, 50.0, 4.0, 6.0], [0.0, 0.0, 0.0, 0.0]]).log_softmax(0).T
    bonus = option.information_bonus(in_state, 2, tensor([1.0, 1.0]))
    assert bonus.T.flatten().tolist() == approx([-2, 3, -1, 1, 2, -3, 1, -1], abs=1e-4)


def test_the_information_bonus_favours_a_rare_option():
    bonus = option.information_bonus(row([0.5, 0.5]).log(), 1, tensor([0.8, 0.2]))
    assert (bonus[0, 1] - bonus[0, 0]).item() == approx(LOG2)


def test_the_option_posterior_follows_bayes():
    posterior = option.option_log_posterior(row([0.6, 0.2]).log() + row([0.25, 0.75]).log(), tensor([0]))
    assert posterior.item() == approx(math.log(0.5))


def test_coefficients_are_fixed_absolute_or_relative_to_the_rewards():
    values = [Coefficient(setting, initial=0.1)(tensor(50.0)).item() for setting in (0.3, "auto_0.2", "auto")]
    assert values == approx([0.3, 0.2, 5.0])


def test_a_tuned_coefficient_falls_on_a_surplus_and_stays_in_bounds():
    coefficient = Coefficient("auto", initial=1.0, bounds=(0.5, 2.0))
    coefficient.loss(tensor(3.0)).backward()
    assert coefficient.log_value.grad.item() == 3.0
    coefficient.log_value.data.fill_(-9)
    coefficient.project(lambda: tensor(1.0))
    assert coefficient(tensor(1.0)).item() == approx(0.5)


def test_two_parameters_that_share_a_gradient_are_each_clipped_once():
    policy = small(SVQN, Counter()).policy
    first, second = policy.memory.core.bias_ih_l0, policy.memory.core.bias_hh_l0
    gradients = differentiate(policy, 10 * (first + second).sin().sum(), {})
    GuardedOptimizer(policy).step(gradients, max_grad_norm=1.0)
    assert th.cat([first.grad, second.grad]).norm().item() == approx(1.0) and gradients.norm > 10


@pytest.mark.parametrize(
    ("optimizer_class", "options"),
    [
        (th.optim.Adam, {"betas": (0.9, 0.95)}),
        (th.optim.AdamW, {"betas": (0.9, 0.95)}),
        (th.optim.RMSprop, {"alpha": 0.95, "momentum": 0.9}),
        (th.optim.SGD, {"momentum": 0.9}),
    ],
)
def test_a_silent_unit_s_moments_never_become_denormal_and_its_weights_are_the_plain_optimiser_s(optimizer_class, options):
    policy = small(SVQN, Counter(), policy_kwargs={"optimizer_class": optimizer_class, "optimizer_kwargs": options}).policy
    bias, guarded = policy.memory.core.bias_ih_l0, GuardedOptimizer(policy)
    twin = bias.detach().clone().requires_grad_()
    group = next(group for group in policy.optimizer.param_groups if any(bias is member for member in group["params"]))
    plain = optimizer_class([{**group, "params": [twin]}])
    gradients = differentiate(policy, 1e-9 * bias.sum(), {})

    def denormal(state):
        return [bool(((value != 0) & (value.abs() < th.finfo().tiny)).any()) for key, value in state.items() if key != "step"]

    for _ in range(900):
        guarded.step(gradients, max_grad_norm=None)
        twin.grad = bias.grad
        plain.step()
        bias.grad[1:] = 0
        assert not any(denormal(policy.optimizer.state[bias]))
    assert all(denormal(plain.state[twin])) and th.equal(bias, twin)
