"""The recurrent algorithms' updates against plain loops, and training against acting."""

import copy

import numpy as np
import pytest
import torch as th
from pytest import approx
from stable_baselines3.common.noise import NormalActionNoise
from torch.distributions import Normal, TanhTransform, TransformedDistribution, kl_divergence

from helpers import BOX, IMAGE, Counter, Sampled, beliefs_of, collected, small, window
from sb3_options import DRQN, SVQN
from sb3_options.learner.objective import total
from sb3_options.networks.gru import unroll_gru


def test_the_written_out_gru_matches_torch_s():
    th.manual_seed(0)
    gru = th.nn.GRU(3, 5).double()
    inputs, state = th.randn(7, 2, 3).double().requires_grad_(), th.randn(2, 5).double().requires_grad_()
    mix = th.randn(7, 2, 5).double()
    results = []
    for outputs in (unroll_gru(gru, inputs, state), gru(inputs, state[None])[0]):
        results.append([outputs, *th.autograd.grad((outputs * mix).sum(), [inputs, state, *gru.parameters()])])
    assert all(th.allclose(ours, theirs, atol=1e-10) for ours, theirs in zip(*results, strict=True))


@pytest.mark.parametrize("rnn_type", ["gru", "lstm"])
@pytest.mark.parametrize(
    ("row", "settings", "tolerance"),
    [(0, {}, 1e-5), (2, {"burn_in": 5, "store_states": False}, 1e-5), (2, {}, 5e-3), (3, {"burn_in": 1}, 5e-3)],
    ids=["from the start", "burn-in", "float16 state", "both"],
)
def test_training_sees_the_q_values_that_acting_saw(rnn_type, row, settings, tolerance):
    model = collected(sequence_length=6, policy_kwargs={"rnn_type": rnn_type}, **settings)
    state, acted = None, []
    for time, action in enumerate(model.env.get_attr("actions")[0][:6]):
        observation = np.array([1, time], np.float32)
        acted.append(model.q_values(observation, state))
        state = (model.predict(observation, state)[1][0], np.array([action]))
    policy = model.policy
    trained = policy.controller.q_values(model._perceive(window(model, row)).features)
    assert np.ptp(acted, axis=0).min() > 10 * tolerance
    np.testing.assert_allclose(trained[: 6 - row].detach(), acted[row:], atol=tolerance)


@pytest.mark.parametrize(("space", "expected"), [(None, [5, 4.9, 2.7]), (IMAGE, [5, 4, 0])])
def test_without_images_a_q_network_holds_gaps_ten_times_as_wide_and_each_output_takes_its_own_error(space, expected):
    controller = small(SVQN, Counter() if space is None else Sampled(space)).policy.controller
    bias = controller.critic.output.bias
    bias.data[0, 0] = th.tensor([0.3, 0.5, 0.4, 0.0])
    values = controller.q_values(th.zeros(1, controller.critic.hidden[0].weight.shape[1]))[0]
    assert values.tolist() == approx(expected, abs=1e-5)
    assert th.autograd.grad(values[1], bias)[0].flatten().tolist() == approx([10, -10 / 3, 20 / 3, -10 / 3])


@pytest.mark.parametrize(("length", "given", "shape"), [(3, "auto", (4, 16)), (40, "auto", (16, 4)), (3, 16, (16, 4))])
def test_short_episodes_get_more_and_shorter_windows_unless_a_length_is_given(length, given, shape):
    model = small(SVQN, Counter(length), sequence_length=given, batch_size=4, learning_starts=40).learn(48)
    assert model._prepare_update(model.batch_size)[0].mask.shape == shape


@pytest.mark.parametrize("algorithm", [SVQN, DRQN])
@pytest.mark.parametrize("truncate", [False, True])
def test_the_td_loss_equals_a_plain_loop(algorithm, truncate):
    temperature = 0.7 if algorithm is SVQN else 0.0
    model = collected(algorithm, Counter(3, truncate), n_steps=2, gamma=0.5, ent_coef=temperature)
    policy, batch = model.policy, window(model, 0)
    beliefs = beliefs_of(model, batch)
    online, target = (10 * critic(beliefs[:, 0]).detach().double() for critic in (policy.critic, policy.critic_target))

    def value(time):
        if temperature == 0:
            return target[:, time].amin(0)[online[:, time].mean(0).argmax()]
        probs = (online[:, time].mean(0) / temperature).softmax(0)
        return (probs * (target[:, time].amin(0) - temperature * (3 * probs).log())).sum()

    targets = [1 + 0.5 * 2 + 0.25 * value(2), 2 + 0.5 * 3 + 0.25 * value(3) * truncate, 3 + 0.5 * value(3) * truncate]
    errors = [online[:, time, batch.actions[time, 0, 0]] - targets[time] for time in range(3)]
    metrics = model._objectives[0](model._perceive(batch)).metrics
    assert metrics["critic_loss"].item() == approx(th.cat(errors).square().mean().item() / 100, rel=1e-4)


@pytest.mark.parametrize("algorithm", [SVQN, DRQN])
@pytest.mark.parametrize("truncate", [False, True])
def test_the_default_target_takes_in_later_errors_as_far_as_the_policy_agrees(algorithm, truncate):
    temperature = 0.7 if algorithm is SVQN else 0.0
    model = collected(algorithm, Counter(3, truncate), gamma=0.5, ent_coef=temperature)
    policy, batch = model.policy, window(model, 0)
    beliefs = beliefs_of(model, batch)
    online, target = (10 * critic(beliefs[:, 0]).detach().double() for critic in (policy.critic, policy.critic_target))
    probs, lowest = (online.mean(0) / max(temperature, 1e-9)).softmax(-1), target.amin(0)
    # The second action is the policy's best and the third its worst, at which a greedy policy cuts the trace.
    actions = batch.actions[:, 0, 0]
    actions[1], actions[2] = probs[1].argmax(), online.mean(0)[2].argmin()
    values = (probs * (lowest - temperature * (3 * probs).clamp(min=1e-99).log())).sum(-1)
    errors = [time + 1 + 0.5 * values[time + 1] * (time < 2 or truncate) - lowest[time, actions[time]] for time in range(3)]
    second, third = (0.5 * 0.9 * probs[time, actions[time]] for time in (1, 2))
    sums = [errors[0] + second * errors[1] + second * third * errors[2], errors[1] + third * errors[2], errors[2]]
    misses = [online[:, time, actions[time]] - lowest[time, actions[time]] - sums[time] for time in range(3)]
    metrics = model._objectives[0](model._perceive(batch)).metrics
    assert metrics["critic_loss"].item() == approx(th.cat(misses).square().mean().item() / 100, rel=1e-4)


@pytest.mark.parametrize("truncate", [False, True])
def test_with_images_the_default_target_is_the_lambda_return(truncate):
    env = Sampled(IMAGE)
    env.length, env.truncate = 3, truncate
    model = collected(env=env, gamma=0.5, ent_coef=0.7, frame_dropout=0.0)
    policy, batch = model.policy, window(model, 0)
    transitions, actions = model._perceive(batch), batch.actions[:, 0, 0]
    beliefs = th.cat([transitions.features[:1], transitions.next_features[:3]])
    online, target = (10 * critic(beliefs)[0].detach().double() for critic in (policy.critic, policy.critic_target))
    probs = (online / 0.7).softmax(-1)
    values = (probs * (target - 0.7 * (3 * probs).log())).sum(-1)
    # The returns of one, two and three steps from each time. Of three, they weigh 0.1, 0.09 and 0.81.
    last = 3 + 0.5 * values[3] * truncate
    first = 0.1 * (1 + 0.5 * values[1]) + 0.09 * (2 + 0.25 * values[2]) + 0.81 * (2 + 0.25 * last)
    second = 0.1 * (2 + 0.5 * values[2]) + 0.9 * (2 + 0.5 * last)
    misses = th.stack([online[time, actions[time]] - wanted for time, wanted in enumerate([first, second, last])])
    expected = misses.square().mean().item() / 100
    assert model._objectives[0](transitions).metrics["critic_loss"].item() == approx(expected, rel=1e-4)


def test_under_a_tuned_temperature_entropy_counts_from_its_target():
    """All values are 0, so the policy is uniform, and its entropy exceeds the target by 80% of log 3."""
    model = collected(env=Counter(3), n_steps=1, gamma=0.5, ent_coef="auto_2")
    model.ent_coef = "auto_3"
    for network in (model.policy.critic, model.policy.critic_target):
        for parameter in network.parameters():
            parameter.data.zero_()
    bonus = 0.5 * 3 * 0.8 * np.log(3)
    metrics = model._objectives[0](model._perceive(window(model, 0))).metrics
    assert metrics["critic_loss"].item() == approx(np.mean(np.square([1 + bonus, 2 + bonus, 3])) / 100, rel=1e-4)


def test_the_actor_and_critic_losses_equal_a_plain_calculation(monkeypatch):
    monkeypatch.setattr(th, "randn_like", th.ones_like)
    model = collected(
        env=Counter(2, True, BOX), sequence_length=2, gamma=0.5, ent_coef=0.7, policy_kwargs={"critic_type": "scalar"}
    )
    policy, batch = model.policy, window(model, 0)
    beliefs = beliefs_of(model, batch)
    mean, log_std = policy.actor(beliefs).chunk(2, dim=-1)
    actions = (mean + log_std.exp()).tanh()
    bonus = -0.7 * TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(actions).sum(-1)[:, 0]

    def q(critic, time, action):
        return 10 * critic(th.cat([beliefs[time], action], dim=-1)).flatten()

    targets = [t + 0.5 * (q(policy.critic_target, t, actions[t]).min() + bonus[t]) for t in (1, 2)]
    errors = th.cat([q(policy.critic, t, batch.actions[t]) - targets[t] for t in (0, 1)])
    objective = sum(q(policy.critic, t, actions[t]).min() + bonus[t] for t in (0, 1)) / 2
    metrics = total(objective(model._perceive(batch)) for objective in model._objectives[:2]).metrics
    assert metrics["critic_loss"].item() == approx(errors.square().mean().item() / 100, rel=1e-3)
    assert metrics["actor_loss"].item() == approx(-objective.item() / 10, rel=1e-3)
    metrics["actor_loss"].backward()
    assert all(p.grad is None for module in (policy.critic, policy.memory) for p in module.parameters())


@pytest.mark.parametrize("q_input", ["both", "latent"])
def test_the_variational_terms_equal_a_plain_loop(q_input, monkeypatch):
    monkeypatch.setattr(th, "randn_like", th.ones_like)
    model = collected(env=Counter(3), balance_losses=False, policy_kwargs={"q_input": q_input})
    policy, batch, rows = model.policy, window(model, 0), []
    networks, features = policy.predictor, policy.encoder(batch.observations[:, 0])[:, None]
    outputs = policy.belief.observe(features, batch.previous_actions, batch.states)[0][:, 0]

    def normal(head, inputs):
        mean, log_std = head(inputs)
        return Normal(mean, log_std.exp())

    for time in range(3):
        previous, posterior = (normal(policy.posterior, outputs[step]) for step in (time, time + 1))
        action = th.eye(3)[batch.actions[time, 0, 0]]
        latent = previous.mean + previous.stddev * (q_input == "latent")
        hidden = networks.trunk(th.cat([latent, *[outputs[time]] * (q_input == "both"), action]))
        prior, drawn = normal(networks.prior, hidden), networks.from_latent(posterior.mean + posterior.stddev)
        if q_input == "both":
            error = networks.numbers((drawn + hidden).relu())[:2] - th.tensor([0.0, 1.0])
        else:
            error = networks.decoders[0](drawn.relu()) - th.tensor([1.0, time + 1])
        terms = (
            kl_divergence(posterior, prior),
            kl_divergence(prior, Normal(0.0, 1.0)),
            error**2,
            (networks.prior_decoder(prior.mean + prior.stddev) - th.cat([latent, action])) ** 2,
        )
        rows.append([term.mean().item() for term in terms])
    metrics = model._objectives[1](model._perceive(batch)).metrics
    names = ("kl", "prior_kl", "reconstruction_loss", "prior_reconstruction_loss")
    assert [metrics[name].item() for name in names] == approx(np.mean(rows, 0), rel=1e-4)


def test_all_of_the_paper_s_networks_learn_by_default():
    model = small(SVQN, Counter())
    before = {name: weight.clone() for name, weight in model.policy.predictor.named_parameters()}
    assert not any(th.equal(before[name], weight) for name, weight in model.learn(40).policy.predictor.named_parameters())


def test_the_total_weighs_the_terms_as_documented():
    model = collected(kl_coef=0.3, reconstruction_coef=2.0, ent_coef=1.0, balance_losses=False)
    loss, terms = model._losses(window(model, 0), False)
    expected = terms["critic_loss"] * model.policy.controller.value_unit() ** 2 + 0.3 * (terms["kl"] + terms["prior_kl"])
    expected += 3 * (terms["prediction_loss"] + terms["reward_prediction_loss"])
    assert loss.item() == approx(
        (expected + 2 * sum(terms[f"{name}reconstruction_loss"] for name in ("", "reward_", "prior_"))).item()
    )


@pytest.mark.parametrize("action_space", [None, BOX])
def test_padding_does_not_change_the_loss(action_space, monkeypatch):
    monkeypatch.setattr(th, "randn_like", th.ones_like)
    original, results = collected(env=Counter(5, True, action_space), kl_coef=1.0, policy_kwargs={"critic_type": "scalar"}), []
    for length in (8, 64):
        model = copy.deepcopy(original)
        model.sequence_length = length
        loss, metrics = model._losses(window(model, 1), True)
        results.append([loss.item(), *(value.item() for value in metrics.values())])
    assert results[0] == approx(results[1], rel=1e-4)


@pytest.mark.parametrize("action_space", [None, BOX])
def test_the_previous_action_is_the_one_executed(action_space):
    noise = None if action_space is None else NormalActionNoise(np.zeros(2), np.ones(2))
    model = small(SVQN, Counter(100, action_space=action_space), action_noise=noise).learn(40)
    executed = np.array(model.env.get_attr("actions")[0]).reshape(40, -1)
    expected = executed if action_space is None else model.policy.scale_action(executed)
    np.testing.assert_allclose(model.replay_buffer.previous_actions[1:40, 0], expected[:-1], atol=1e-6)
    assert (model.replay_buffer.previous_actions[0] == (-1 if action_space is None else 0)).all()


@pytest.mark.parametrize("actions", [{}, {"action_space": BOX}], ids=["discrete", "box"])
def test_images_after_a_window_need_no_gradient(actions):
    settings = {"policy_kwargs": {"image_encoder": "nature"}, "kl_coef": 0, "reconstruction_coef": 0}
    model = collected(env=Sampled(IMAGE, **actions), sequence_length=3, n_steps=2, **settings)
    batch, gradients = model.replay_buffer.sample(4), []
    assert model.policy.encoder.has_convolutions
    for leaves_them_out in (True, False):
        weights = copy.deepcopy(model.policy.state_dict())
        model.policy.encoder.has_convolutions = leaves_them_out
        th.manual_seed(0)
        gradients.append(th.autograd.grad(model._losses(batch)[0], list(model.policy.encoder.parameters())))
        model.policy.load_state_dict(weights)
    assert all(gradient.abs().max() > 0 for gradient in gradients[0])
    th.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)
