"""``compile_update=True``: one graph, the plain update's numbers, and no stop where there is no compiler."""

from functools import partial

import pytest
import torch as th

from helpers import BOX, IMAGE, Counter, Masked, Sampled, randomize, small, weights, with_memory, with_skills
from sb3_options import DSQN, SVQN, VMOC
from sb3_options.accelerate.graphs import Graphs

pytestmark = pytest.mark.filterwarnings("error:compile_update")


@pytest.fixture(autouse=True)
def fresh_compiler():
    th.compiler.reset()


def trained(algorithm, env, **settings):
    model = small(algorithm, env, **settings)
    randomize(model.policy, 0.2)
    model.policy.optimizer.param_groups[0]["eps"] = 1e-4
    return model.learn(36, log_interval=None)


@pytest.mark.parametrize(
    ("algorithm", "make_env", "settings"),
    [
        (VMOC, partial(Counter, action_space=BOX), {}),
        # With skills, the compiler drops draws that a discrete loss does not use, and later actions are then others.
        (VMOC, Masked, {"policy_kwargs": {"option_type": "territories"}}),
        (SVQN, Masked, {"sequence_length": 2, "burn_in": 1}),
        (SVQN, Masked, {"sequence_length": 2, "burn_in": 1, "policy_kwargs": {"use_changes": True}}),
        (SVQN, partial(Sampled, IMAGE, BOX), {"sequence_length": 2, "policy_kwargs": {"rnn_type": "lstm"}}),
    ],
)
def test_the_update_traces_as_one_graph_and_matches_eager(algorithm, make_env, settings, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        """Traces the backward pass too, as the default one does, but needs no C++ and keeps torch's random numbers."""
        graphs.append(graph)
        return th._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(th, "compile", partial(th.compile, backend=backend))
    compiled, plain = (trained(algorithm, make_env(), compile_update=flag, **settings) for flag in (True, False))
    # A delayed policy has a graph with its loss and one without.
    # The skills have their own. They take turns with the explorer, so the task's come with its loss and without.
    learners = 1 + 2 * (getattr(plain.policy, "skills", None) is not None)
    assert len(graphs) == learners * (1 + (plain.action_space == BOX)) and compiled._n_updates == 4
    assert compiled.policy.state_dict().keys() == plain.policy.state_dict().keys()
    assert th.allclose(weights(compiled), weights(plain), rtol=1e-4, atol=2e-5)
    assert compiled.logger.name_to_value == pytest.approx(plain.logger.name_to_value, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("make", [with_skills, with_memory])
def test_skills_and_options_with_memory_trace_too(make, monkeypatch):
    graphs = []
    monkeypatch.setattr(th, "compile", partial(th.compile, backend=lambda graph, _: graphs.append(graph) or graph))
    model = make(
        Counter(99, action_space=BOX),
        compile_update=True,
        policy_delay=1,
        sequence_length=2 if make is with_memory else "auto",
    )
    if make is with_skills:
        model.learn_options(24).learn(4, reset_num_timesteps=False)
    assert model.learn(28)._n_updates and 0 < len(graphs) <= 4


def test_without_a_compiler_training_warns_once_and_goes_on():
    from torch._inductor import config

    with config.patch({"cpp.cxx": ("/no/such/compiler",)}), pytest.warns(UserWarning, match="compile_update") as warned:
        model = trained(VMOC, Counter(), compile_update=True)
    assert sum("compile_update" in str(warning.message) for warning in warned) == 1
    assert th.equal(weights(model), weights(trained(VMOC, Counter())))


def test_more_configurations_than_torch_s_limit_for_one_function_are_all_compiled(monkeypatch):
    graphs = []
    monkeypatch.setattr(th, "compile", partial(th.compile, backend=lambda graph, _: graphs.append(graph) or graph))
    with th._dynamo.config.patch(recompile_limit=2):
        for batch_size in (2, 3, 4):
            small(DSQN, Counter(), compile_update=True, batch_size=batch_size).learn(24)
    assert len(graphs) == 3


def test_a_capture_that_fails_is_named_and_training_goes_on(monkeypatch):
    def refuse():
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(th.cuda, "CUDAGraph", refuse)
    monkeypatch.setattr(Graphs, "_may_capture", lambda *_: True)
    model, plain = (small(VMOC, Counter(), train_freq=1, record_update=False) for _ in range(2))
    model._runner._acting = Graphs(model.policy)
    with pytest.warns(UserWarning, match="CUDA graph could not be captured.*not permitted") as warned:
        model.set_random_seed(0)
        model.learn(32)
    plain.set_random_seed(0)
    assert len(warned) == 1 and th.equal(weights(model), weights(plain.learn(32)))
