"""The on-policy methods' losses against plain loops over a short rollout, and the filters against exact answers."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from pytest import approx
from torch.distributions import Categorical, Normal

from helpers import BOX, Counter, on_policy, randomize
from sb3_options import AHP, DAC, DVRL, IOPG, MOPG, OC, PPOC
from sb3_options.baselines.dvrl.particles import ParticleFilter, resample
from sb3_options.losses import policy_gradient
from sb3_options.support.nesting import map_leaves

GAMMA, LAMBDA, STEPS, LENGTH = 0.5, 0.8, 8, 3


def collected(algorithm, truncate=True, action_space=BOX, **settings):
    """A model with random weights, and a rollout of two whole episodes and the start of a third."""
    model = on_policy(algorithm, Counter(LENGTH, truncate, action_space), n_steps=STEPS, gamma=GAMMA, **settings)
    randomize(model.policy, 0.4)
    model.collect_rollouts(model.env, model._setup_learn(STEPS)[1], model.rollout_buffer, STEPS)
    return model, map_leaves(th.as_tensor, model.rollout_buffer.stack())


@th.no_grad()
def look(model, rollout):
    """Each step in the papers' terms, from the networks' raw outputs. ``after`` is the same at its next state."""
    heads, steps = model.policy.controller, []

    def at(observation, previous):
        found = SimpleNamespace(values=heads.critic(observation)[0, 0], previous=previous)
        if isinstance(model, MOPG):
            found.kernel = heads.option_probs(observation, th.tensor([previous]))[0]
            outputs = th.stack([heads.actor(th.cat([observation[0], row])[None])[0, 0] for row in heads.embeddings[:-1]])
            found.policies = Normal(outputs[:, :2].tanh(), outputs[:, 2:].exp().log1p())
            return found
        found.stops = heads.terminations(observation).flatten().sigmoid()
        found.stop = 1.0 if previous == -1 else found.stops[previous]
        if isinstance(model, OC):
            found.choice = 0.025 + 0.9 * th.eye(4)[found.values.argmax()]
            found.targets = heads.critic_target(observation)[0, 0]
        else:
            found.choice = heads.master(observation)[0, 0].softmax(0)
        found.kernel = found.stop * found.choice + (1 - found.stop) * th.eye(4)[previous]
        outputs = heads.actors(observation)[:, 0]
        found.policies = (
            Categorical(logits=outputs) if heads.spreads is None else Normal(outputs.tanh(), heads.spreads.exp().log1p())
        )
        return found

    for time in range(STEPS):
        step = at(rollout.observations[time], rollout.state[0][time].item())
        step.option, step.stopped = rollout.next_state[0][time].item(), rollout.draws[0][time].item()
        step.after = at(th.tensor([[1.0 + time // LENGTH, 1 + time % LENGTH]]), step.option)
        step.of_action = step.policies.log_prob(rollout.actions[time, 0]).reshape(4, -1).sum(1)
        step.entropy = step.policies.entropy().reshape(4, -1).sum(1)[step.option]
        assert (step.previous == -1) == (time % LENGTH == 0)
        steps.append(step)
    return steps


def returns_and_advantages(values, values_after, truncate):
    returns, advantages = [], []
    for start in range(STEPS):
        last = min(start // LENGTH * LENGTH + LENGTH, STEPS) - 1
        rewards = [time % LENGTH + 1 for time in range(start, last + 1)]
        following = [*values[start + 1 : last + 1], values_after[last] * (truncate or last == STEPS - 1)]
        returns.append(sum(GAMMA**k * reward for k, reward in enumerate(rewards)) + GAMMA ** len(rewards) * following[-1])
        errors = [reward + GAMMA * following[k] - values[start + k] for k, reward in enumerate(rewards)]
        advantages.append(sum((GAMMA * LAMBDA) ** k * error for k, error in enumerate(errors)))
    advantages = th.stack(advantages)
    return th.stack(returns), (advantages - advantages.mean()) / advantages.std(correction=0)


def mean(values):
    return sum(values) / len(values)


def of_stopping(steps):
    return mean([s.stop * (s.values[s.previous] - s.choice @ s.values + 0.01) * (s.previous != -1) for s in steps])


def joint_log_prob(step):
    of_option = th.log(step.stop * step.choice[step.option] if step.stopped else 1 - step.stop)
    return of_option + step.of_action[step.option]


def information(old, new):
    pairs = zip(old, new, strict=True)
    return mean([n.of_action[n.option] - (o.kernel @ n.of_action.exp()).log() for o, n in pairs])


def option_entropy(steps, name):
    return mean([Categorical(getattr(step, name)).entropy() for step in steps])


#: A problem's log-probability, its value given the old and the new step, and its other terms.
ACTIONS = (lambda s: s.of_action[s.option], lambda _, s: s.values[s.option])
OPTIONS = (lambda s: s.kernel[s.option].log(), lambda old, s: old.kernel @ s.values)
PROBLEMS = {
    "DAC's actions": (DAC, "action_policy", *ACTIONS, lambda old, new, _: -0.3 * mean([s.entropy for s in new])),
    "DAC's options": (DAC, "option_policy", *OPTIONS, lambda old, new, _: -0.01 * option_entropy(new, "kernel")),
    "MOPG's options": (MOPG, "option_policy", *OPTIONS, lambda old, new, _: -0.01 * option_entropy(new, "kernel")),
    "MOPG's actions": (
        MOPG,
        "action_policy",
        *ACTIONS,
        lambda old, new, _: -0.3 * mean([s.entropy for s in new]) - 0.7 * information(old, new),
    ),
    "AHP": (
        AHP,
        "policy",
        joint_log_prob,
        lambda _, s: s.values[s.previous],
        lambda old, new, _: -0.3 * mean([s.entropy for s in new]),
    ),
    "PPOC": (
        PPOC,
        "policy",
        *ACTIONS,
        lambda old, new, advantages: (
            of_stopping(new)
            - mean([s.choice[s.option].log() * a + 0.3 * s.entropy for s, a in zip(new, advantages, strict=True)])
            - 0.01 * option_entropy(new, "choice")
        ),
    ),
}


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize("name", PROBLEMS)
def test_each_ppo_problem_equals_a_plain_loop(name, truncate):
    algorithm, problem, log_prob, value, others = PROBLEMS[name]
    settings = {"mi_coef": 0.7} if algorithm is MOPG else {}
    space = BOX if truncate or algorithm is MOPG else None
    model, rollout = collected(algorithm, truncate, space, gae_lambda=LAMBDA, ent_coef=0.3, **settings)
    old, (steps, targets) = look(model, rollout), th.no_grad()(model._targets)(rollout)
    for parameter in model.policy.parameters():
        parameter.data += 0.2 * th.randn_like(parameter)
    new = look(model, rollout)

    after = [s.after.values[s.option] if algorithm is AHP else s.after.kernel @ s.after.values for s in old]
    returns, advantages = returns_and_advantages([value(s, s) for s in old], after, truncate)
    ratios = th.stack([(log_prob(n) - log_prob(o)).exp() for o, n in zip(old, new, strict=True)])
    surrogate = mean([min(r * a, min(max(r, 0.95), 1.05) * a) for r, a in zip(ratios, advantages, strict=True)])
    errors = th.stack([value(o, n) for o, n in zip(old, new, strict=True)]) - returns
    expected = -surrogate + 0.5 * errors.square().mean() + others(old, new, advantages)
    assert (ratios - 1).abs().max() > 0.05
    assert model._losses(problem, steps, targets[problem], th.tensor(0.05)).value.item() == approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("truncate", [False, True])
def test_the_option_critic_s_loss_equals_a_plain_loop(truncate):
    model, rollout = collected(OC, truncate)
    model._n_updates, steps = 1, look(model, rollout)
    after = [(1 - s.after.stop) * s.after.targets[s.option] + s.after.stop * s.after.targets.max() for s in steps]
    returns, _ = returns_and_advantages(after, after, truncate)
    errors = [g - s.values[s.option] for g, s in zip(returns, steps, strict=True)]
    terms = [0.5 * e**2 - s.of_action[s.option] * e - 0.01 * s.entropy for e, s in zip(errors, steps, strict=True)]
    (batch,) = th.no_grad()(model._batches)(rollout)
    assert model._losses(*batch).value.item() == approx((mean(terms) + of_stopping(steps)).item(), rel=1e-4)
    model.policy.critic.output.bias.data += 1
    model._n_updates = 200
    list(th.no_grad()(model._batches)(rollout))
    assert th.equal(model.policy.critic_target.output.bias, model.policy.critic.output.bias)


def test_iopg_s_loss_sums_over_every_sequence_of_options():
    model, rollout = collected(IOPG)
    episode = look(model, rollout)[LENGTH : 2 * LENGTH]

    def likelihood(length):
        total = 0.0
        for options in itertools.product(range(4), repeat=length):
            chance = episode[0].choice[options[0]] if options else 1.0
            for step, (previous, option) in zip(episode[1:], itertools.pairwise(options), strict=False):
                chance = chance * (
                    step.stops[previous] * step.choice[option] + (1 - step.stops[previous]) * (previous == option)
                )
            total += chance * math.prod(step.of_action[option].exp() for step, option in zip(episode, options, strict=False))
        return total

    last = episode[-1].after.values[0]
    returns = [1 + 2 / 2 + 3 / 4 + last / 8, 2 + 3 / 2 + last / 4, 3 + last / 2]
    errors = [g - step.values[0] for g, step in zip(returns, episode, strict=True)]
    expected = mean([0.5 * e**2 - e * math.log(likelihood(t + 1) / likelihood(t)) for t, e in enumerate(errors)])
    _, batch = th.no_grad()(model._batches)(rollout)
    assert model._losses(*batch).value.item() == approx(expected.item(), rel=1e-4)
    # The third episode began in this rollout, and is trained on whole once the next has ended it.
    model.collect_rollouts(model.env, model._init_callback(None), model.rollout_buffer, 1)
    ((steps, _),) = th.no_grad()(model._batches)(map_leaves(th.as_tensor, model.rollout_buffer.stack()))
    assert steps.observations.tolist() == [[3, 0], [3, 1], [3, 2]]


@pytest.mark.parametrize("length", [1, 2, 5, 6, 1000])
def test_the_filter_over_options_equals_its_recursion_in_value_and_gradient(length):
    th.manual_seed(0)
    logits, log_probs = th.randn(length, 3, 3).requires_grad_(), (10 * th.randn(length, 3) - 50).requires_grad_()
    kernels = logits.double().softmax(-1)
    belief, expected = kernels[0, 0], []
    for time in range(length):
        joint = belief * log_probs[time].double().exp()
        expected.append(joint.sum().log())
        belief = joint / joint.sum() @ kernels[(time + 1) % length]
    found = policy_gradient.marginal_log_likelihoods(logits.softmax(-1)[0, 0], logits.softmax(-1)[1:], log_probs)
    weights = th.randn(length)
    ours, theirs = (
        [v.float(), *th.autograd.grad((v * weights).sum(), [logits, log_probs])] for v in (found, th.stack(expected))
    )
    assert all(th.allclose(one, other, atol=1e-3) for one, other in zip(ours, theirs, strict=True))


def test_a_body_with_many_joints_keeps_its_action_gradients():
    """With 17 dimensions a density is near 1e-8, which a floor of 1e-5 inside the logarithm would hide."""
    policy = on_policy(DAC, Counter(action_space=type(BOX)(-1, 1, (17,)))).policy
    outputs = th.zeros(1, 34, requires_grad=True)
    policy.head.plain_distribution(outputs, None).log_prob(th.ones(1, 17)).backward()
    assert outputs.grad[0, :17].tolist() == approx([math.log(2) ** -2] * 17)


class LinearGaussian(ParticleFilter):
    """state = 0.9 * state + action + N(0, 0.5²), and observation = state + N(0, 0.7²). The proposal is only roughly right."""

    def prior(self, histories, inputs):
        return 0.9 * histories + inputs[0], th.full_like(histories, 0.5)

    def proposal(self, histories, inputs):
        return 0.8 * self.prior(histories, inputs)[0] + 0.2 * inputs[1], th.full_like(histories, 0.6)

    def absorb(self, histories, latents, inputs):
        return Normal(latents[..., 0], 0.7).log_prob(th.tensor(inputs[1])), latents


def test_the_particle_filter_matches_a_kalman_filter():
    th.manual_seed(0)
    generator, histories, log_weights = np.random.default_rng(0), th.zeros(8, 1000, 1), th.zeros(8, 1000)
    state = estimate = variance = 0.0
    for action in generator.uniform(-1, 1, 15):
        state = 0.9 * state + action + 0.5 * generator.normal()
        observation = state + 0.7 * generator.normal()
        estimate, variance = 0.9 * estimate + action, 0.81 * variance + 0.25
        log_likelihood = Normal(estimate, math.sqrt(variance + 0.49)).log_prob(th.tensor(observation))
        gain = variance / (variance + 0.49)
        estimate, variance = estimate + gain * (observation - estimate), (1 - gain) * variance

        ancestors, inputs = resample(log_weights, th.rand_like(log_weights)), (float(action), float(observation))
        histories, _, log_weights = particles = LinearGaussian().advance(
            histories, ancestors, th.randn_like(histories), inputs
        )
        assert (log_weights.softmax(1) * histories[..., 0]).sum(1).mean().item() == approx(estimate, abs=0.03)
        assert particles.log_evidence().mean().item() == approx(log_likelihood.item(), abs=0.03)


def test_dvrl_s_weights_follow_the_paper_s_formula():
    model, rollout = collected(DVRL)
    networks, time = model.policy.filter, 1
    history = rollout.state[0][time, 0, rollout.draws[0][time, 0, 2]]
    seen, done = (
        networks.observation_encoder(rollout.observations[time, 0]),
        networks.action_encoder(rollout.state[2][time, 0]),
    )

    def normal(network, *inputs):
        centre, spread = network(th.cat(inputs)).chunk(2)
        return Normal(centre, (spread.exp().log1p() + 1e-4).sqrt())

    proposal = normal(networks.proposal_network, history, done, seen)
    latent = proposal.mean + proposal.stddev * rollout.draws[1][time, 0, 2]
    code = networks.latent_encoder(latent)
    weight = normal(networks.prior_network, history, done).log_prob(latent).sum() - proposal.log_prob(latent).sum()
    weight += normal(networks.decoders[0], history, code, done).log_prob(rollout.observations[time, 0]).sum()
    assert rollout.next_state[1][time, 0, 2].item() == approx(weight.item(), rel=1e-4)
    after = networks.transition.core(th.cat([code, done, seen])[None], history[None])[0][0]
    assert th.allclose(rollout.next_state[0][time, 0, 2], after, atol=1e-5)


@pytest.mark.parametrize("burn_in", [0, 3])
def test_dvrl_trains_on_the_particles_that_acting_had(burn_in):
    model, rollout = collected(DVRL, truncate=False, bound_coef=0.3, balance_losses=False, burn_in=burn_in)
    list(th.no_grad()(model._batches)(rollout))
    model.collect_rollouts(model.env, model._init_callback(None), model.rollout_buffer, 4)
    rollout = map_leaves(th.as_tensor, model.rollout_buffer.stack())
    ((window, returns, _),) = th.no_grad()(model._batches)(rollout)
    unrolled, policy, terms = model._unroll(window)[-4:], model.policy, []
    assert len(window.rewards) == 4 + burn_in and returns.flatten().tolist() == [3, 1 + 2 / 2 + 3 / 4, 2 + 3 / 2, 3]
    for time, particles in enumerate(unrolled):
        assert th.allclose(particles.histories, rollout.next_state[0][time], atol=1e-5)
        belief = policy.filter.summarize(particles)[0]
        actions, error = (
            Normal(policy.actor(belief).tanh(), policy.spreads.exp().log1p()),
            returns[time, 0] - policy.critic(belief),
        )
        bound = rollout.next_state[1][time].double().exp().mean().log()
        of_policy = -actions.log_prob(rollout.actions[time, 0]).sum() * error - 0.01 * actions.entropy().sum()
        terms.append(of_policy + 0.5 * error**2 - 0.3 * bound)
    assert model._losses(window, returns).value.item() == approx(mean(terms).item(), rel=1e-4)
