"""Skills: their space and rewards, exploring with them, the chooser, and reuse."""

from operator import attrgetter

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from pytest import approx
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch.nn.utils import parameters_to_vector

from helpers import BOX, OBSERVATIONS, Counter, Masked, Sampled, randomize, small, weights, with_skills, with_territories
from sb3_options import SVQN, VMOC, ResumableCheckpoint
from sb3_options.accelerate.recording import replayer
from sb3_options.analysis import export_onnx
from sb3_options.learner.progress import Behavior
from sb3_options.replay.returns import best_episodes
from sb3_options.replay.samplers import with_best
from sb3_options.replay.views import read_stretches
from sb3_options.vmoc.skills.objectives import SkillSteps, as_skill_transitions
from sb3_options.vmoc.skills.space import shrinking_axes, slow_directions
from sb3_options.vmoc.skills.training import SkillBatch

STATES = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)


class Corridor(gym.Env):
    """Shows noise and then its place. The goal is 20 steps away, which random play does not reach in its 30."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, discrete=False, goal=20, cost=0.0, dense=False):
        self.action_space = spaces.Discrete(3, start=-1) if discrete else spaces.Box(-1, 1, (1,), np.float32)
        self.goal, self.cost, self.dense = goal, cost, dense

    def observe(self):
        return np.array([self.np_random.normal(), self.place], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.time = self.place + np.asarray(action).item(), self.time + 1
        arrived = self.place / self.goal >= 1
        reward = arrived - self.cost * (1 + np.asarray(action).item() ** 2) + self.dense * self.place
        return self.observe(), float(reward), arrived, self.time == 30, {}


def ends_at(model, env, option=None):
    (observation, _), state, over = env.reset(seed=0), None, False
    while not over:
        action, state = model.predict(observation, state, deterministic=True, option=option)
        observation, _, ended, cut, _ = env.step(action)
        over = ended or cut
    return env.unwrapped.place


def behaviour(model):
    return np.array([model.predict(STATES, deterministic=True, option=option)[0] for option in range(4)])


def test_slow_features_are_found_in_a_mixture_and_what_cannot_be_moved_is_left_out():
    generator = th.Generator().manual_seed(0)
    noise = th.randn(2, 20_000, 5, generator=generator)
    # A goal that never moves, a clock, two slow features and a fast one.
    changes = noise[1] * th.tensor([0, 0, 0.01, 0.02, 1.0]) + th.tensor([0, 0.01, 0, 0, 0])
    rotation = th.linalg.qr(th.randn(5, 5, generator=generator))[0]
    directions = rotation @ slow_directions(noise[0] @ rotation, changes @ rotation)
    assert directions.abs().T.tolist() == [approx([0, 0, 100, 0, 0], abs=2), approx([0, 0, 0, 25, 0], abs=2)]
    assert not slow_directions(noise[0], th.zeros_like(changes)).any()


def test_a_skill_is_paid_for_moving_its_way_and_keeps_its_way_from_fit_to_fit():
    model = with_skills(Corridor(), n_options=3, learning_starts=999).learn(600)
    skills, steps = model.policy.skills, model.replay_buffer.sample(500)
    moves = steps.actions.flatten() / steps.actions.std()
    for sign in (1, -1):
        skills.space.fit(steps.observations, steps.next_observations, 100)
        before = sign * skills.space.projection.clone()
        skills.space.projection.copy_(before)
        skills.space.fit(steps.observations, steps.next_observations, 100)
        assert th.allclose(skills.space.projection, before, atol=1e-3)
    taught = (SkillSteps(steps._replace(options=th.full((500,), option)), th.ones(500)) for option in (1, 2))
    forward, back = sorted((as_skill_transitions(skills, one).rewards for one in taught), key=lambda paid: -paid @ moves)
    assert [forward.tolist(), back.tolist()] == [approx((sign * moves).tolist(), abs=0.2) for sign in (1, -1)]


def test_a_skill_s_return_spans_up_to_three_of_its_own_steps_and_one_of_another_s():
    model = with_skills(Corridor(goal=99), n_options=3, learning_starts=999).learn(36)
    buffer, skills = model.replay_buffer, model.policy.skills
    # The buffer numbers the skills after the three options that learn the task.
    buffer.options[:36, 0] = [0] * 10 + [2] * 10 + [3] * 4 + [4] * 12
    # Each observation shows its row, and the episode ends after row 29.
    buffer.observations[:36, 0, 0] = np.arange(36)
    samples = model._skill_training.skill_steps(buffer, None, 4000)
    rows, options = samples.steps.observations[:, 0].long(), samples.steps.options
    own = {1: {20: 3, 21: 3, 22: 2}, 2: {24: 3, 25: 3, 26: 3, 27: 3, 28: 2, 30: 3, 31: 3, 32: 3, 33: 3, 34: 2}}
    lengths = [own[option].get(row, 1) for row, option in zip(rows.tolist(), options.tolist(), strict=True)]
    assert samples.lengths.tolist() == lengths
    assert [(options[chosen] == 2).float().mean() for chosen in (rows < 20, rows >= 24)] == approx([0.5, 0.75], abs=0.05)
    moves = [buffer.actions[row : row + length].sum() for row, length in zip(rows, lengths, strict=True)]
    skills.space.projection[1, 0] = 0.1 / skills.space(th.tensor([[0.0, 1.0]]))[0, 1]
    batch = as_skill_transitions(skills, samples)
    assert batch.rewards.tolist() == approx((0.1 * np.array(moves) * np.where(options == 1, 1, -1)).tolist(), abs=1e-4)
    assert batch.discounts.tolist() == approx([0.98**length for length in lengths])


@pytest.mark.parametrize(("step", "factor"), [(0.5, 1.0), (0.05, 0.25), (0.001, 0.05)])
def test_the_slower_a_feature_is_the_less_the_skills_see_of_it(step, factor):
    states, changes = th.randn(2, 20_000, 3, generator=th.Generator().manual_seed(0))
    changes = changes * th.tensor([1.0, step, 1.0])
    axes = shrinking_axes(slow_directions(states, changes), states, changes)
    assert th.allclose(th.eye(3) - axes @ axes.T, th.diag(th.tensor([1.0, factor, 1.0])), atol=0.02)


@pytest.mark.parametrize("cost", [0.0, 1e-4])
@pytest.mark.parametrize("size", [1000, 700])
def test_the_best_episodes_are_found_whatever_the_costs_and_replayed_whole(cost, size):
    env = make_vec_env(lambda: Corridor(goal=4, cost=cost), 2)
    buffer = with_skills(env, learning_starts=9999, buffer_size=size).learn(1000).replay_buffer
    arrivals = np.argwhere(buffer.terminations())
    assert len(arrivals) > 2 and np.array_equal(best_episodes(buffer), arrivals)
    (last, env), buffer.best_episodes = arrivals[-1], arrivals[-1:]
    rows, envs = with_best(buffer, np.full(4000, -1), np.full(4000, -1), 0.25)
    assert set(rows) == {-1, *range(last - buffer.episode_steps[last, env], last + 1)} and set(envs) == {-1, env}
    assert np.mean(rows >= 0) == approx(0.25, abs=0.03)


def test_the_luckiest_episodes_of_a_noisy_task_are_not_taken_for_the_best():
    buffer = with_skills(Counter(1), learning_starts=9999).learn(500).replay_buffer
    buffer.rewards[:500, 0] = np.random.default_rng(0).exponential(size=500)
    assert len(best_episodes(buffer)) == 0
    buffer.rewards[7] = 40
    assert best_episodes(buffer).tolist() == [[7, 0]]


@pytest.mark.parametrize(("count", "share"), [(1, 0.198), (200, 0.0)])
def test_the_best_episodes_are_favoured_only_while_they_are_few_and_new(count, share):
    buffer = with_skills(Counter(1), learning_starts=9999).learn(1000).replay_buffer
    buffer.rewards[:, 0] = np.arange(1000) < count
    buffer.best_episodes = best_episodes(buffer)
    assert buffer.sample_to_train(8000, None, False).rewards.mean() == approx(share + count / 1000 * (1 - share), abs=0.02)


@pytest.mark.parametrize("memory", [{}, {"rnn_type": "gru", "hidden_size": 8}])
@pytest.mark.parametrize("discrete", [False, True])
def test_on_a_dense_reward_the_paper_s_parts_and_the_skills_all_learn(discrete, memory):
    model = with_skills(Corridor(discrete, dense=True), memory)
    names = ("actor", "critic", "option_actor", "option_critic", "skills.learner.actor", "chooser.critic")
    networks = [attrgetter(name)(model.policy) for name in names]
    before = [parameters_to_vector(network.parameters()).clone() for network in networks]
    model.learn(240)
    assert not any(map(th.equal, before, (parameters_to_vector(network.parameters()) for network in networks)))
    assert {"train/option_ent_coef", "train/mi_coef", "train/ent_coef"} <= set(model.logger.name_to_value)


def test_predict_runs_the_skills_only_while_their_returns_lead():
    model = with_skills(Corridor())
    model.policy.chooser.critic.twins.output.bias.data[..., 1:] = th.tensor([0.0, 0.0, 1.0, 0.0])

    def runs_the_skill(behavior, total_reward):
        for _ in range(30):
            model._episodes.count(behavior, total_reward, 30)
        return np.array_equal(model.predict(STATES, deterministic=True)[0], behaviour(model)[2])

    steps = [(Behavior.TASK, 0.0), (Behavior.CHOSEN_SKILLS, 1.0), (Behavior.TASK, 2.0), (Behavior.TASK, 0.0)]
    assert [runs_the_skill(*step) for step in steps] == [False, True, False, True]
    assert not runs_the_skill(Behavior.TASK, 2.0) and not runs_the_skill(Behavior.RANDOM_SKILLS, 9.0)


def test_the_chooser_s_loss_equals_a_plain_calculation():
    model = with_skills(Counter(99), gamma=0.5, learning_starts=99).learn(20)
    buffer, chooser = model.replay_buffer, model.policy.chooser
    buffer.options[:20, 0] = [2, 2, 1] + [3] * 17
    randomize(chooser)
    chooser.largest_return.fill_(4.0)
    online, target = (chooser.values(th.tensor(buffer.observations[:20, 0]), flag).detach() for flag in (False, True))
    errors = []
    for start, end, option in ((0, 2, 2), (2, 3, 1), (3, 13, 3)):
        rewards = sum(0.5 ** (step - start) * (step + 1) for step in range(start, end))
        later = 0.5 ** (end - start) * target[:, end, online[:, end].mean(0).argmax()].min()
        errors.append(online[:, start, option] - rewards / 4 - later)
    stretches = read_stretches(buffer, np.array([0, 2, 3]), np.zeros(3, int), None, 10)
    assert model._losses(SkillBatch(None, stretches))[0].item() == approx(th.cat(errors).square().mean().item(), rel=1e-4)


def test_the_running_option_goes_on_unless_another_is_clearly_better():
    chooser = with_skills(Counter()).policy.chooser
    chooser.critic.twins.output.bias.data[..., 1:] = th.tensor([0.0, 0.5, 0.495, 0.4])
    assert chooser(th.zeros(4, 2), th.tensor([-1, 0, 2, 3])).tolist() == [1, 1, 2, 1]


QUICK = {"learning_starts": 150, "batch_size": 32, "train_freq": 1, "learning_rate": 5e-3, "tau": 0.05, "buffer_size": 5000}


@pytest.mark.parametrize(("discrete", "cost"), [(False, 1e-3), (True, 0.0)])
def test_skills_solve_a_sparse_task_that_one_option_never_sees_the_end_of(discrete, cost):
    def trained(**settings):
        return with_skills(Corridor(discrete, cost=cost), {"use_novelty": False}, **QUICK | settings).learn(1600)

    assert not trained(n_options=1, train_freq=4).replay_buffer.terminations().any()
    # About one run in three needs longer, and a processor's rounding decides which.
    assert any(ends_at(trained(n_options=3, seed=seed), Corridor(discrete)) >= 20 for seed in range(3))


def test_skills_learnt_without_reward_serve_a_task_with_another_goal_and_more_keys(tmp_path):
    donors = [with_skills(Corridor(goal=99, dense=dense), n_options=3, **QUICK).learn_options(450) for dense in (False, True)]
    assert th.equal(*(th.cat([value.flatten() for value in donor.policy.skills.parameters()]) for donor in donors))
    assert sorted(ends_at(donors[0], Corridor(goal=99), option) for option in (1, 2)) == approx([-30, 30], abs=12)
    donors[0].save(tmp_path / "skills")

    def make_env():
        space = spaces.Dict(body=Corridor.observation_space, goal=spaces.Discrete(2))
        return gym.wrappers.TransformObservation(Corridor(goal=-20), lambda body: {"body": body, "goal": 1}, space)

    with pytest.raises(ValueError, match="option_keys"):
        with_skills(make_env(), n_options=3).load_options(tmp_path / "skills")
    model = with_skills(make_env(), {"option_keys": ["body"]}, n_options=3, freeze_options=True, **QUICK)
    assert ends_at(model.load_options(tmp_path / "skills").learn(700), make_env()) <= -20


def test_ready_skills_take_the_place_of_random_actions_in_the_warm_up():
    donor = with_skills(Corridor(goal=99), n_options=3, **QUICK).learn_options(450)
    fresh, reusing = (with_skills(Corridor(goal=-20), n_options=3, **QUICK | {"learning_starts": 300}) for _ in range(2))
    assert not fresh.learn(300).replay_buffer.rewards.any()
    assert reusing.load_options(donor).learn(300).replay_buffer.rewards.any() and reusing._n_updates == 0


@pytest.mark.parametrize("frozen", [[], [0], [2], [1, 2, 3], True])
def test_the_listed_options_stay_as_they_were_loaded(frozen, tmp_path):
    donor = with_skills(Corridor(cost=0.1)).learn(120)
    with_skills(Corridor(cost=0.1), seed=1, freeze_options=frozen).load_options(donor).learn(120).save(tmp_path / "model")
    model = VMOC.load(tmp_path / "model", Corridor(goal=2)).learn(60)
    same = (behaviour(model) == behaviour(donor)).all((1, 2))
    assert np.flatnonzero(same).tolist() == ([0, 1, 2, 3] if frozen is True else frozen)


def test_a_skill_cannot_join_others_that_were_frozen_earlier():
    model = with_skills(Corridor(), freeze_options=[1]).load_options(with_skills(Corridor())).learn(40)
    before = behaviour(model)
    with pytest.raises(ValueError, match=r"cannot add to the skills \[1\]"):
        model.freeze_options = [1, 2]
    assert np.array_equal(behaviour(model), before)


def test_freezing_what_was_never_loaded_warns():
    with pytest.warns(UserWarning, match="load_options"):
        with_skills(Counter(), freeze_options=[1]).learn(1)


@pytest.mark.parametrize("discrete", [False, True])
def test_the_chooser_learns_to_run_the_right_one_of_a_user_s_functions(discrete, tmp_path):
    options = [lambda observation, step=step: step + 0 * observation[1] for step in (-1, 1)]
    model = with_skills(make_vec_env(lambda: Corridor(discrete), 2), n_options=1, fixed_options=options, **QUICK).learn(900)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    for agent in (VMOC.load(tmp_path / "model"), type(model.policy).load(tmp_path / "policy")):
        assert [ends_at(agent, Corridor(discrete), option) for option in (1, 2)] == [-30, 20]
        assert ends_at(agent, Corridor(discrete)) >= 20 and np.argmax(agent.option_values(np.zeros(2))) != 1
    with pytest.raises(ValueError, match="fixed_options"):
        export_onnx(model, tmp_path / "step.onnx")


def test_a_trained_model_is_an_option_with_its_own_normalisation(tmp_path):
    env = VecNormalize(make_vec_env(lambda: Counter(action_space=BOX)))
    expert = SAC("MlpPolicy", env, learning_starts=10, batch_size=4, policy_kwargs={"net_arch": [8]}).learn(12)
    with_skills(Counter(action_space=BOX), fixed_options=[expert]).learn(40).save(tmp_path / "model")
    action, (option,) = VMOC.load(tmp_path / "model").predict(STATES, option=4)
    assert np.allclose(action, expert.predict(env.normalize_obs(STATES), deterministic=True)[0], atol=1e-5) and set(
        option
    ) == {4}


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: with_skills(Counter(), fixed_options=[small(SVQN, Counter())]), "has memory"),
        (lambda: with_skills(Counter(), fixed_options=[small(VMOC, Masked())]), r"acts in Discrete\(4\)"),
        (lambda: with_skills(Counter(), fixed_options=[lambda _: 3]).predict(np.zeros(2), option=4), "returned 3"),
        (lambda: with_skills(Counter(), {"option_type": "territories"}, fixed_options=[print]), "needs option_type='skills'"),
        (lambda: with_skills(Counter(), {"task_options": 1}, mi_coef=0), "mi_coef has no effect"),
        (lambda: with_skills(Counter(), {"task_options": 2}), "n_options=4 or, with skills, 1"),
        (lambda: setattr(with_skills(Counter(), n_options=1), "switch_cost", 1.0), "switch_cost has no effect"),
        (lambda: with_skills(Counter(), {"option_keys": ["a"]}), "needs a Dict"),
        (lambda: with_skills(Sampled(spaces.Dict(body=BOX)), {"option_keys": ["bod"]}), "Did you mean 'body'"),
        (lambda: with_territories(Counter()).learn_options(9), "needs skills"),
        (lambda: with_territories(Counter(), freeze_options=[1]), "share their weights"),
        (lambda: gym.make("SparseAnt-v0", goal=3), "a pair"),
    ],
)
def test_what_cannot_work_is_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_skills_train_on_any_observations(name):
    model = with_skills(make_vec_env(lambda: Sampled(OBSERVATIONS[name], BOX), 2)).learn_options(48)
    assert model._plan.skill_updates == 4 and weights(model).isfinite().all() and model.policy.skills.space.projection.any()


def test_skills_obey_masks():
    assert with_skills(make_vec_env(Masked, 2)).learn(120).replay_buffer.options.max() > 3


@pytest.mark.parametrize("discrete", [False, True])
def test_a_replayed_run_with_skills_learns_what_a_plain_one_does(discrete, monkeypatch):
    monkeypatch.setattr(replayer, "_PATIENCE", 1)
    models = [
        with_skills(Corridor(discrete, 2), record_update=flag, learning_starts=60, fixed_options=[lambda _: 1])
        for flag in (True, False)
    ]
    for model in models:
        model.policy.optimizer.param_groups[0]["eps"] = 1e-4
        model.set_random_seed(0)
        model.learn(220)
    assert model._plan.skill_updates > 5 and models[0]._runner._updating.is_replaying
    assert th.allclose(*map(weights, models), rtol=1e-3, atol=1e-4)


def test_a_checkpoint_keeps_the_plan(tmp_path):
    first = with_skills(Corridor(goal=99)).learn(200, ResumableCheckpoint(tmp_path, 50))
    resumed = with_skills(Corridor(goal=99)).learn(204, ResumableCheckpoint(tmp_path, 50))
    assert resumed._plan.longest_episode == 30 and resumed._plan.skill_updates - first._plan.skill_updates in (0, 1)
    assert first._plan.skill_updates > 5


@pytest.mark.parametrize(
    ("name", "goal", "near", "far"), [("HalfCheetah", -4.0, [-4.5], [4.5]), ("Ant", (0, 9), [1, 6.8], [4, 9])]
)
def test_the_sparse_tasks_pay_only_at_their_goal(name, goal, near, far):
    env = gym.make(f"Sparse{name}-v0", goal=goal)
    check_env(env.unwrapped, skip_render_check=True)
    body = env.unwrapped.body
    for place, arrived in ((far, False), (near, True)):
        env.reset(seed=0)
        body.set_state(np.r_[place, body.data.qpos[len(place) :]], body.data.qvel)
        observation, *outcome = env.step(np.zeros(env.action_space.shape))
        assert outcome == [arrived, arrived, False, {"is_success": arrived}] and observation[: len(place)] == approx(
            place, abs=0.1
        )
    assert env.spec.max_episode_steps == 200 and len(observation) == {"HalfCheetah": 18, "Ant": 29}[name]
