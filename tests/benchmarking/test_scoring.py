"""How the learning benchmarks score an agent."""

from dataclasses import replace
from unittest.mock import Mock

import yaml

import zoo_plugin
from learning import Case, RandomAgent, returns_of, score, train


def test_the_agent_and_random_actions_are_scored_with_the_block_s_wrappers(tmp_path):
    zoo_plugin.register()
    # The agent refuses frames that are not stacked. One action, held, topples the pole in 8 to 11 steps.
    held = {"gymnasium.wrappers.MaxAndSkipObservation": {"skip": 50}}
    block = {"policy": "MlpPolicy", "frame_stack": 3, "env_wrapper": [held]}
    (tmp_path / "block.yml").write_text(yaml.safe_dump({"default": block}))
    case = Case("vmoc", "CartPole-v1", 10, through_zoo=True, config=str(tmp_path / "block.yml"))
    row = score(case, 0, beside_random=True)
    assert all(8 <= value <= 11 for value in row["returns"] + row["random"])


def test_actions_are_sampled_where_the_zoo_samples_them(tmp_path):
    zoo_plugin.register()
    case = Case("svqn", "MiniGrid-MemoryS7-v0", 10, through_zoo=True, episodes=1)
    _, run = train(case, 0, str(tmp_path))
    for always in (False, True):
        agent = Mock(wraps=RandomAgent(case.env, 0))
        returns_of(agent, replace(case, always_deterministic=always), 0, run)
        assert agent.predict.call_args.kwargs["deterministic"] is always
