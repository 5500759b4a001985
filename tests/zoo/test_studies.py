"""The constructors' defaults in Optuna studies, new and stored."""

from pathlib import Path

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

import zoo_plugin
from sb3_options import SVQN, VMOC
from zoo_plugin import search_spaces
from zoo_plugin.registration import ALGORITHMS

zoo_plugin.register()

STORAGE = "sqlite:///study.db"
SHORT = f"--env CartPole-v1 --storage {STORAGE} --study-name s -n 8 --eval-episodes 1"
OPTIMIZE = f"{SHORT} -optimize --n-evaluations 1 --no-optim-plots"


def draw(algo, trial):
    return HYPERPARAMS_SAMPLER[algo](trial, 2, 1, {})


def constructed(algorithm, names, **settings):
    """The settings of a model that is not yet built."""
    model = algorithm(
        "MlpPolicy",
        "Pendulum-v1" if algorithm is ALGORITHMS["sac_lstm"] else "CartPole-v1",
        _init_setup_model=False,
        **settings,
    )
    return {name: getattr(model, name) for name in names}


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_first_trial_has_the_defaults_and_any_later_one_can_draw_them(algo):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    first, second = study.ask(), study.ask()
    later, settings = draw(algo, second), draw(algo, first)
    assert constructed(ALGORITHMS[algo], settings, **settings) == constructed(ALGORITHMS[algo], settings)
    assert later.keys() == settings.keys() and later != settings
    # Optuna refuses to make a trial whose values lie outside their distributions.
    optuna.trial.create_trial(params=first.params, distributions=first.distributions, value=0)
    study.enqueue_trial(first.params)
    assert draw(algo, again := study.ask()) == settings and again.distributions == first.distributions


def test_a_default_that_changes_moves_the_first_trial_and_leaves_stored_trials_alone(monkeypatch):
    stored = optuna.create_study(storage=(storage := optuna.storages.InMemoryStorage()))
    before = draw("svqn", trial := stored.ask())
    changed = {"n_steps": "auto", "learning_rate": "auto", "batch_size": 24, "tau": 0.5, "kl_coef": 0.01}
    defaults = search_spaces.current_defaults(SVQN) | changed
    monkeypatch.setattr(search_spaces, "current_defaults", lambda _: defaults)
    assert draw("svqn", optuna.create_study().ask()) == before | changed
    stored = optuna.load_study(study_name=None, storage=storage, sampler=optuna.samplers.RandomSampler(0))
    assert {draw("svqn", stored.ask())["n_steps"] for _ in range(60)} == {"auto", 1, 2, 3, 5}
    assert HYPERPARAMS_CONVERTER["svqn"](trial.params) == before


def test_of_several_workers_one_runs_the_defaults_with_the_pinned_values_and_it_can_be_trained(zoo, monkeypatch):
    built, learn = [], VMOC.learn
    monkeypatch.setattr(VMOC, "learn", lambda model, *args, **kwargs: built.append(model) or learn(model, *args, **kwargs))
    for seed, threads in ((1, 2), (2, 1)):
        zoo("train", f"--algo vmoc {OPTIMIZE} --n-trials 2 --n-jobs {threads} --seed {seed} -params n_options:3")
    zoo("train", f"--algo vmoc {SHORT} --trial-id 0 -params n_options:3")
    default = VMOC("MlpPolicy", "CartPole-v1", n_options=3, policy_kwargs={"net_arch": [64, 64]})
    names = ("learning_rate", "gamma", "tau", "n_steps", "batch_size", "train_freq", "n_options")
    is_default = [all(getattr(model, name) == getattr(default, name) for name in names) for model in built]
    assert sorted(is_default[:2]) == [False, True] and is_default[2:] == [False, False, True]
    assert {model.n_options for model in built} == {3}


def test_a_block_s_range_gives_the_first_trial_its_default_only_if_it_holds_it():
    trial, default = optuna.create_study().ask(), constructed(SVQN, ["core_rate"])["core_rate"]
    ranges = {"core_rate": {"low": 0.5, "high": 1.0, "log": False}, "tau": {"low": 0.9, "high": 1.0, "log": False}}
    search_spaces.constrain(trial, pinned=["kl_coef"], ranges=ranges)
    settings = draw("svqn", trial)
    assert settings["core_rate"] == default and settings["tau"] >= 0.9 and "kl_coef" not in settings


@pytest.mark.parametrize("algo", ["vmoc", "svqn"])
def test_a_stored_study_goes_on_and_its_trials_can_be_trained(algo, zoo):
    distributions = {
        "n_steps": CategoricalDistribution([1, 2, 3, 5]),
        "train_freq": CategoricalDistribution([1, 2, 4] if algo == "vmoc" else [1, 2, 4, 8]),
        "learning_rate": FloatDistribution(5e-5, 3e-3, log=True),
        "one_minus_gamma": FloatDistribution(0.002, 0.1, log=True),
    }
    params = {"n_steps": 5, "train_freq": 2, "learning_rate": 1e-4, "one_minus_gamma": 0.0625}
    study = optuna.create_study(storage=STORAGE, study_name="s", direction="maximize")
    study.add_trials([optuna.trial.create_trial(params=params, distributions=distributions, value=9)] * 2)
    zoo("train", f"--algo {algo} {OPTIMIZE} --n-trials 4 --n-startup-trials 2 --pruner none --seed 0")
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 6
    # Only a study's first trial is given the defaults.
    assert draw(algo, optuna.create_study().ask()) not in [search_spaces.convert(trial.params) for trial in study.trials[2:]]
    zoo("train", f"--algo {algo} {SHORT} --trial-id 1")
    model = ALGORITHMS[algo].load(max(Path("logs", algo).glob("*/CartPole-v1.zip")))
    assert (model.n_steps, model.lr_schedule(1), model.gamma) == (5, 1e-4, 0.9375)
