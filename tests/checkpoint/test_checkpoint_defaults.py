"""A run that an upgrade interrupts carries on as it began, though the defaults have changed."""

import inspect
import json
import shutil

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

import sb3_options
from fixtures import write
from fixtures.layouts import LAYOUTS
from helpers import ACTIONS, BOX, VERSION_1, At, Counter, crashed, small, weights
from sb3_options import DRQN, VMOC, ResumableCheckpoint
from sb3_options.checkpoint import store
from sb3_options.checkpoint.fingerprint import fingerprint
from sb3_options.common import settings
from sb3_options.common.policy import StatefulPolicy
from sb3_options.svqn.recurrent import RecurrentAlgorithm
from sb3_options.upgrade import arguments
from sb3_options.upgrade import checkpoints as format_1
from sb3_options.vmoc import policies
from sweep_helpers import FORMAT_1, FORMAT_1_SWEEP, command

NEW_DEFAULTS = {"learning_rate": 0.123, "tau": 0.77, "n_steps": 7, "ent_coef": "auto_0.07", "target_entropy": 0.3}


@pytest.fixture
def change_defaults(monkeypatch):
    """Gives a class's constructor other defaults, as a later release would."""

    def change(cls, **defaults):
        function = cls.__init__
        names = function.__code__.co_varnames[: function.__code__.co_argcount][-len(function.__defaults__) :]
        positional = tuple(defaults.get(name, value) for name, value in zip(names, function.__defaults__, strict=True))
        keywords = {name: defaults.get(name, value) for name, value in (function.__kwdefaults__ or {}).items()}
        monkeypatch.setattr(function, "__defaults__", positional)
        monkeypatch.setattr(function, "__kwdefaults__", keywords)
        # Our constructors show a signature that was worked out on import.
        for constructor in {owner.__init__ for owner in (cls, *cls.__subclasses__())}:
            if hasattr(constructor, "__signature__"):
                shown = constructor.__signature__.parameters.values()
                changed = [parameter.replace(default=defaults.get(parameter.name, parameter.default)) for parameter in shown]
                monkeypatch.setattr(constructor, "__signature__", inspect.Signature(changed))
        settings.declared.cache_clear()

    yield change
    settings.declared.cache_clear()


@pytest.fixture
def upgrade(change_defaults, monkeypatch):
    def change():
        change_defaults(VMOC, **NEW_DEFAULTS, n_options=3, buffer_size=500, batch_size=9, learning_starts=9, train_freq=9)
        change_defaults(RecurrentAlgorithm, **NEW_DEFAULTS, burn_in=2, store_states=False)
        change_defaults(StatefulPolicy, n_critics=3)
        monkeypatch.setitem(policies._DEFAULT_ARCHITECTURE, "option_qf", [7])

    return change


def vmoc(**given):
    env = make_vec_env(lambda: Counter(action_space=BOX), 3)
    return VMOC("MlpPolicy", env, learning_starts=12, batch_size=4, seed=0, policy_kwargs={"net_arch": [4]}, **given)


@pytest.mark.parametrize("stopped_at", [0, 24])
def test_a_run_learns_what_it_would_have_without_the_upgrade(stopped_at, upgrade, tmp_path, capsys):
    def finish(folder):
        crashed(vmoc(), folder, 36, total=48, save_freq=12)
        return vmoc().learn(48, ResumableCheckpoint(folder))

    crashed(vmoc(), tmp_path / "upgraded", stopped_at, total=48, save_freq=12)
    expected = finish(shutil.copytree(tmp_path / "upgraded", tmp_path / "untouched"))
    upgrade()
    assert weights(vmoc()).shape != weights(expected).shape
    resumed = finish(tmp_path / "upgraded")
    assert weights(resumed).equal(weights(expected)) and fingerprint(resumed, 48) == fingerprint(expected, 48)
    assert weights(VMOC.load(tmp_path / "upgraded" / "model.zip")).equal(weights(expected))
    assert capsys.readouterr().err.count(f"tau={expected.tau!r}") == 2


def test_a_value_that_the_user_chose_then_or_now_is_never_replaced(upgrade, tmp_path):
    vmoc(gamma=0.5).learn(3, ResumableCheckpoint(tmp_path))
    upgrade()
    with pytest.raises(ValueError, match=r"another run: gamma was 0\.5 and is [\d.]+\. Go"):
        vmoc().learn(3, ResumableCheckpoint(tmp_path))
    with pytest.raises(ValueError, match=r"another run: tau was 'auto' and is 0\.5\. Go"):
        vmoc(gamma=0.5, tau=0.5).learn(3, ResumableCheckpoint(tmp_path))


def test_a_run_keeps_its_fixed_warm_up_once_that_is_automatic(change_defaults, tmp_path):
    def learn(total):
        return VMOC("MlpPolicy", Counter(action_space=ACTIONS["box"])).learn(total, ResumableCheckpoint(tmp_path))

    change_defaults(VMOC, learning_starts=1000)
    learn(4)
    change_defaults(VMOC, learning_starts="auto")
    assert learn(8).learning_starts == learn(12).learning_starts == 1000


def test_a_baseline_s_own_default_and_a_frozen_layer_are_kept(monkeypatch, tmp_path):
    small(DRQN, Counter()).learn(4, ResumableCheckpoint(tmp_path))
    monkeypatch.setitem(DRQN.definition.defaults, "exploration_final_eps", 0.5)
    model = small(DRQN, Counter())
    next(model.policy.parameters()).requires_grad_(False)
    model.learn(8, ResumableCheckpoint(tmp_path))
    assert model.exploration_final_eps == 0.05 and not next(model.policy.parameters()).requires_grad


@pytest.mark.parametrize("name", ["vmoc", "svqn", "sac_lstm"])
def test_a_checkpoint_of_format_1_resumes_at_its_defaults(name, upgrade, tmp_path):
    folder = shutil.copytree(VERSION_1 / name / "checkpoint", tmp_path / "run")
    expected, saved = json.loads((VERSION_1 / name / "expected.json").read_text()), store.read(folder)["settings"]
    # One has been spelt out since, and the baselines no longer have the others.
    saved = {
        name: saved[name]
        for name in saved.keys() - {"policy_kwargs", *(["kl_coef", "reconstruction_coef"] * (name == "sac_lstm"))}
    }
    upgrade()
    model = LAYOUTS[name]()
    write.learn_until_pause(model, folder)
    np.testing.assert_allclose(write.outputs(model.policy), expected["outputs"], atol=1e-5)
    assert write.digest(model.replay_buffer) == expected["buffer"]
    # The second of these reads the checkpoint in the present format.
    for total in (write.TOTAL, write.TOTAL + 8):
        model = LAYOUTS[name]().learn(total, ResumableCheckpoint(folder))
        assert fingerprint(model, write.TOTAL).items() >= saved.items() and model.num_timesteps == total


def test_a_setting_that_format_1_lacked_gets_the_value_of_its_migration(monkeypatch, tmp_path):
    folder = shutil.copytree(VERSION_1 / "vmoc" / "checkpoint", tmp_path / "run")
    state = store.read(folder)
    del state["settings"]["target_update_interval"]
    monkeypatch.setattr(store, "read", lambda _: state)
    monkeypatch.delitem(format_1.DEFAULTS["VMOC"][0], "target_update_interval")
    added = arguments.added_settings("VMOC", 1) | {"target_update_interval": 5}
    monkeypatch.setitem(arguments._ADDED_SETTINGS, "VMOC", added)
    seen, model = [], LAYOUTS["vmoc"]()
    model.learn(
        write.TOTAL, [ResumableCheckpoint(folder), At(write.PAUSE, lambda _: seen.append(model.target_update_interval))]
    )
    assert seen == [5]


@pytest.mark.usefixtures("in_process")
def test_an_unfinished_sweep_of_format_1_resumes_at_its_defaults(upgrade, capsys):
    shutil.copytree(FORMAT_1, "logs")
    upgrade()
    command(FORMAT_1_SWEEP)
    model = VMOC.load("logs/vmoc/CartPole-v1_1/CartPole-v1.zip")
    assert "at step 40 of 64" in capsys.readouterr().err and (model.num_timesteps, model._n_updates) == (64, 11)
    assert (model.ent_coef, model.target_entropy, model.n_options, model.policy.n_critics) == ("auto", "auto", 4, 2)


@pytest.mark.parametrize("name", format_1.DEFAULTS)
def test_every_default_of_format_1_is_still_a_valid_setting(name):
    defaults, layout = format_1.DEFAULTS[name]
    env = Counter(action_space=BOX if name == "RecurrentSAC" else None)
    given = {
        key: value
        for key, value in defaults.items()
        if key not in getattr(getattr(getattr(sb3_options, name), "definition", None), "fixed", {})
    }
    sizes = layout | {"net_arch": layout["net_arch"] if name in ("VMOC", "RecurrentSAC") else layout["net_arch"]["qf"]}
    sizes |= {"option_type": "territories"} if name == "VMOC" else {}
    model = getattr(sb3_options, name)("MlpPolicy", env, policy_kwargs=sizes, **given)
    assert fingerprint(model, 1).items() >= given.items()


def test_a_setting_that_is_declared_incidental_may_change(tmp_path):
    class Noted(VMOC):
        def __init__(self, *args, note: settings.Switch = False, **kwargs):
            self.note = note
            super().__init__(*args, **kwargs)

    Noted("MlpPolicy", Counter()).learn(4, ResumableCheckpoint(tmp_path))
    model = Noted("MlpPolicy", Counter(), note=True, record_update=False).learn(8, ResumableCheckpoint(tmp_path))
    assert (model.note, model.record_update, model.replay_buffer.size()) == (True, False, 8)
