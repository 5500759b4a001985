"""How the learning benchmarks score an agent."""

from learning import Case, RandomAgent, returns_of


def test_every_agent_of_a_case_is_scored_with_its_wrappers():
    case = Case("random", "CartPole-v1", 0, episodes=3)
    hyperparams = {"env_wrapper": [{"gymnasium.wrappers.StickyAction": {"repeat_action_probability": 0.9}}]}
    first, second, bare = (returns_of(RandomAgent(case.env, 0), case, 0, block) for block in (hyperparams, hyperparams, {}))
    assert first == second != bare
