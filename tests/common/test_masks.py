"""Action masks. The env raises on an illegal action."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common import evaluation
from stable_baselines3.common.env_util import make_vec_env

from helpers import BOTH, Masked, randomize, small
from sb3_options import DRQN, SVQN, VMOC, MaskableEvalCallback, evaluate_policy


@pytest.mark.parametrize("algorithm", [*BOTH, DRQN])
def test_warm_up_acting_and_evaluation_obey_the_masks(algorithm, tmp_path):
    callback = MaskableEvalCallback(make_vec_env(Masked, 2, seed=0), eval_freq=20, verbose=0)
    model = small(algorithm, make_vec_env(Masked, 2), n_steps=2).learn(120, callback)
    assert np.isfinite(callback.last_mean_reward)
    assert (
        len(evaluate_policy(model.policy, Masked(), 4, deterministic=False, return_episode_rewards=True, warn=False)[0]) == 4
    )
    with pytest.raises(RuntimeError, match="illegal"):
        evaluation.evaluate_policy(model, make_vec_env(Masked, seed=0))
    model.save_replay_buffer(tmp_path / "buffer")
    masks = model.replay_buffer.columns["illegal_actions"].copy()
    model.load_replay_buffer(tmp_path / "buffer")
    assert np.array_equal(model.replay_buffer.columns["illegal_actions"], masks) and masks.sum() == 120


def test_the_evaluator_carries_the_state():
    model = small(SVQN, "CartPole-v1")
    randomize(model.policy)
    ours, theirs = (run(model, make_vec_env("CartPole-v1", seed=0)) for run in (evaluate_policy, evaluation.evaluate_policy))
    assert ours == theirs


class NeverThree(Masked):
    def observe(self):
        self.illegal = 3
        return np.zeros(1, np.float32)


@pytest.mark.parametrize("algorithm", BOTH)
def test_an_illegal_action_s_value_reaches_neither_a_choice_nor_a_target(algorithm):
    def losses(illegal_value):
        model = small(algorithm, NeverThree(), learning_starts=99).learn(40)
        policy = model.policy
        for name in ("critic", "critic_target"):
            if algorithm is VMOC:
                getattr(policy, name).twins.output.bias.data[..., 15] = illegal_value
            else:
                # The first output makes up for the mean that the dueling head subtracts.
                getattr(policy, name).output.bias.data += illegal_value * th.tensor([0.25, 0, 0, 0, 1])
        assert 3 not in model.predict(np.zeros((200, 1)), action_masks=[True, True, True, False])[0]
        return [value.item() for value in model._losses(*model._prepare_update(64))[1].values()]

    # A Q-network measures its wide gaps from its highest output, legal or not, so that output leads in both runs.
    assert losses(64.0) == pytest.approx(losses(0.0 if algorithm is VMOC else 2.0), abs=1e-5)


class MaskWithBatchAxis(Masked):
    def action_masks(self):
        return super().action_masks()[None]


@pytest.mark.parametrize("algorithm", BOTH)
def test_an_env_s_mask_may_have_a_leading_axis_of_one(algorithm):
    model = small(algorithm, make_vec_env(MaskWithBatchAxis, 2)).learn(40)
    assert model.replay_buffer.columns["illegal_actions"].sum() == 40
