"""The real zoo's scripts, on our algorithms."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import optuna
import pytest
import rl_zoo3
import yaml
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from stable_baselines3 import DQN

import zoo_plugin
from helpers import BOX, ROOT, Counter
from sb3_options import SVQN, VMOC
from zoo_plugin import cli, lenient_yaml
from zoo_plugin.blocks import check_block
from zoo_plugin.config import FOLDER
from zoo_plugin.registration import ALGORITHMS
from zoo_plugin.runs import SavedRun

zoo_plugin.register()
gym.register("Bits-v0", "stable_baselines3.common.envs:BitFlippingEnv", kwargs={"n_bits": 4})

QUICK = "-n 40 --seed 0 --eval-episodes 1 -params learning_starts:32 buffer_size:500 batch_size:2"


@pytest.mark.parametrize("algo", ["vmoc", "svqn", "dsqn", "drqn", "adrqn", "sac_lstm"])
def test_train_continue_and_enjoy(algo, zoo, capsys):
    env = "PendulumNoVel-v1" if algo == "sac_lstm" else "CartPole-v1"
    zoo("train", f"--algo {algo} --env {env} --eval-freq 20 --save-replay-buffer {QUICK}")
    zoo("train", f"--algo {algo} --env {env} -i logs/{algo}/{env}_1/{env}.zip --save-replay-buffer {QUICK}")
    first, second = (ALGORITHMS[algo].load(f"logs/{algo}/{env}_{run}/{env}.zip") for run in (1, 2))
    second.load_replay_buffer(f"logs/{algo}/{env}_2/replay_buffer.pkl")
    assert second._n_updates == 6 * first._n_updates > 0 and second.replay_buffer.size() == 80
    zoo("enjoy", f"--algo {algo} --env {env} -f logs --exp-id 1 --load-best --no-render -n 501")
    assert "Mean reward" in capsys.readouterr().out


@pytest.mark.parametrize("algo", ["vmoc", "svqn"])
@pytest.mark.parametrize("env", ["Blackjack-v1", "popgym-AutoencodeEasy-v0", "Masked-v0"])
def test_an_unlisted_env_takes_the_default_block(algo, env, zoo, capsys):
    zoo("train", f"--algo {algo} --env {env} --eval-freq 20 {QUICK}")
    zoo("enjoy", f"--algo {algo} --env {env} -f logs --no-render -n 120")
    assert "Mean reward" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("algo", "env", "options"),
    [
        *[("svqn", f"Flickering{game}-v0", "") for game in ("Pong", "ChopperCommand", "DoubleDunk", "Asteroids")],
        *[("svqn", f"Doom{task}-v0", "") for task in ("HealthGather", "HealthGatherPoison", "DefendCenter")],
        ("svqn", "FlickeringPong-v0", "-conf svqn-paper"),
        ("svqn", "DoomHealthGather-v0", "-conf svqn-paper"),
        ("drqn", "DoomHealthGather-v0", ""),
        ("dqn", "FlickeringPong-v0", ""),
        ("vmoc", "PongNoFrameskip-v4", ""),
        ("vmoc", "HalfCheetah-v5", "-conf vmoc-paper"),
    ],
)
def test_the_papers_tasks_train_save_and_play_back(algo, env, options, zoo):
    zoo("train", f"--algo {algo} --env {env} {options} --eval-freq -1 {QUICK}")
    zoo("enjoy", f"--algo {algo} --env {env} -f logs --no-render -n 10")
    assert rl_zoo3.ALGOS[algo].load(f"logs/{algo}/{env}_1/{env}.zip")._n_updates > 0
    wrappers = str(rl_zoo3.get_saved_hyperparams(f"logs/{algo}/{env}_1/{env}")[0].get("env_wrapper"))
    assert ("AtariWrapper" in wrappers) == ("NoFrameskip" in env)
    assert set(os.listdir()) - {"MUJOCO_LOG.TXT"} == {"logs"}


def test_a_flickering_game_takes_the_atari_block_and_keeps_its_other_wrappers(zoo):
    env = "FlickeringPong-v0"
    zoo("train", f"--algo svqn --env {env} -conf svqn-paper --eval-freq -1 {QUICK}")
    assert rl_zoo3.get_saved_hyperparams(f"logs/svqn/{env}_1/{env}")[0]["env_wrapper"] == [
        "stable_baselines3.common.atari_wrappers.ClipRewardEnv",
        "sb3_options.envs.PreviousRewardObservation",
    ]


def test_videos_and_plots(zoo):
    zoo("train", f"--algo svqn --env Masked-v0 --eval-freq 20 {QUICK} --eval-episodes 2")
    zoo("record_video", "--algo svqn --env Masked-v0 -f logs --no-render -n 40")
    zoo("plots.plot_train", "-a svqn -e Masked-v0 -f logs -w 2")
    zoo("plots.all_plots", "-a svqn -e Masked-v0 -f logs -o results --no-display -l svqn")
    assert next(Path("logs/svqn/Masked-v0_1/videos").glob("*.mp4")).stat().st_size > 0 and Path("results.pkl").exists()


@pytest.mark.parametrize(("algo", "storage"), [("vmoc", "sqlite:///study.db"), ("svqn", "study.log")])
def test_workers_share_a_study_and_a_trial_can_be_trained(algo, storage, zoo):
    study = f"--algo {algo} --env Masked-v0 --storage {storage} --study-name shared"
    for seed in (1, 2):
        zoo("train", f"{study} -optimize --n-trials 1 --no-optim-plots {QUICK} --seed {seed}")
    zoo("train", f"{study} --trial-id 1 {QUICK}")
    if storage.endswith(".log"):
        storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(storage))
    trials = optuna.load_study(study_name="shared", storage=storage).trials
    assert [trial.state for trial in trials] == [optuna.trial.TrialState.COMPLETE] * 2
    model, drawn = (
        ALGORITHMS[algo].load(f"logs/{algo}/Masked-v0_3/Masked-v0.zip"),
        {"vmoc": "n_options", "svqn": "kl_coef"}[algo],
    )
    assert getattr(model, drawn) == trials[1].params[drawn] != trials[0].params[drawn]


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_draw_from_a_search_space_is_valid(algo):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(15):
        trial = study.ask()
        settings = HYPERPARAMS_SAMPLER[algo](trial, 2, 1, {})
        assert settings == HYPERPARAMS_CONVERTER[algo](trial.params)
        ALGORITHMS[algo]("MlpPolicy", Counter(action_space=BOX if algo == "sac_lstm" else None), **settings)


OUR_FILES = [path for path in sorted(FOLDER.glob("*.yml")) if path.stem.removesuffix("-paper") in ALGORITHMS]


@pytest.mark.parametrize("path", OUR_FILES, ids=lambda path: path.stem)
def test_shipped_files_pass_the_checks_and_read_the_same_to_a_plain_yaml_reader(path):
    blocks = lenient_yaml.load(str(path))
    assert "default" in blocks and blocks == yaml.safe_load(path.read_text())
    assert all(check_block(block, path.stem.removesuffix("-paper")) == block for block in blocks.values())


def small_tasks():
    """Of the envs that share a shipped block and a kind of action, one. Doom has its own test, and LunarLander needs Box2D."""
    tasks = {}
    for algo in ("vmoc", "svqn"):
        for env, block in yaml.safe_load((FOLDER / f"{algo}.yml").read_text()).items():
            if env not in ("default", "atari") and not env.startswith(("Doom", "LunarLander")):
                tasks.setdefault((algo, repr(block), "Continuous" in env), (algo, env))
    return list(tasks.values())


@pytest.mark.parametrize(("algo", "env"), small_tasks())
def test_each_shipped_block_trains(algo, env, zoo):
    zoo("train", f"--algo {algo} --env {env} --eval-freq -1 {QUICK}")
    assert ALGORITHMS[algo].load(f"logs/{algo}/{env}_1/{env}.zip")._n_updates > 0


CLEAN = """CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 10
  learning_rate: 0.0003
  buffer_size: 1000000
  kl_coef: 0.001
  store_states: false
  ent_coef: auto
  max_grad_norm: null
  train_freq: [1, step]
  policy_kwargs:
    rnn_type: lstm
    hidden_size: 10
"""


def train_on(zoo, contents):
    Path("typed.yml").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    zoo("train", "--algo svqn -conf typed.yml --eval-freq -1 --seed 0")
    model = SVQN.load("logs/svqn/CartPole-v1_1/CartPole-v1.zip")
    settings = (
        model.lr_schedule(1),
        model.buffer_size,
        model.kl_coef,
        model.store_states,
        model.ent_coef,
        model.max_grad_norm,
    )
    return (*settings, model.num_timesteps, model.policy.rnn_type, model.policy.hidden_size)


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.0003", "3e-4").replace("1000000", "1e6").replace("0.001", "1E-3").replace(": 10\n", ": 1e1\n"),
        CLEAN.replace("0.0003", "'3e-4'")
        .replace("1000000", "1_000_000")
        .replace("0.001", ".001")
        .replace(": 10\n", ": 010\n"),
        CLEAN.replace("lstm", "LSTM")
        .replace("false", "No")
        .replace("auto", "Auto")
        .replace("null", "None")
        .replace("step]", "STEP]"),
    ],
    ids=["clean", "windows", "utf-16", "exponents", "spellings", "letter case"],
)
def test_yaml_as_people_type_it_gives_the_same_run(contents, zoo):
    assert train_on(zoo, contents) == (0.0003, 1_000_000, 0.001, False, "auto", None, 10, "lstm", 10)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kl_coef", "KL_coef", "Did you mean 'kl_coef'"),
        ("MlpPolicy", "mlppolicy", "Did you mean 'MlpPolicy'"),
        ("CartPole-v1", "default: {policy: MlpPolicy}\ncartpole-v1", "Spell it 'CartPole-v1'"),
        ("MlpPolicy", "MlpPolicy.", "can be imported"),
        ("kl_coef: 0.001", "replay_buffer_class: Mine", "NameError"),
        ("rnn_type: lstm", "optimizer_kwargs: {epsilon: 1e-5}", "optimizer_kwargs.*epsilon"),
        ("rnn_type: lstm", "features_extractor_kwargs: {size: 5}", "features_extractor_kwargs.*size"),
        ("CartPole-v1", "Pendulum-v1", "no block named"),
        ("1000000", "1,000,000", "buffer_size='1,000,000'"),
        ("0.0003", "0,0003", "learning_rate='0,0003'"),
        ("false", "'false'", "True or False"),
        ("  kl_coef", "\tkl_coef", "line 6"),
        ("  kl_coef: 0.001", "  kl_coef: 0.001\n  kl_coef: 1", "given twice"),
        ("    hidden_size: 10", "gamma: 0.5", "outside every block"),
        ("  n_timesteps: 10\n", "", "'n_timesteps' is missing"),
        ("kl_coef: 0.001", "seed: 1", "--seed"),
        ("kl_coef: 0.001", "normalize: 'false'", "without quotes"),
        ("kl_coef: 0.001", "env_wrapper: sb3_options.envs.Flicker", "can be imported"),
        ("kl_coef: 0.001", "replay_buffer_kwargs: dict(a=", "replay_buffer_kwargs"),
    ],
)
def test_a_mistake_in_yaml_is_named_without_a_traceback(old, new, message, zoo):
    with pytest.raises(SystemExit, match=f"(?s)^error: .*{message}"):
        train_on(zoo, CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("prelude", "switch", "output"),
    [("", "", "True True"), ("", "1", "True False"), ("sys.modules['sb3_options'] = None", "", "True False")],
    ids=["on", "switched off", "broken"],
)
def test_the_hook_waits_for_the_zoo_and_never_takes_it_down(prelude, switch, output, tmp_path):
    script = f"import sys\nassert not {{'torch', 'sb3_options'}} & set(sys.modules)\n{prelude}\n"
    script += "from rl_zoo3 import ALGOS\nprint('ppo' in ALGOS, 'svqn' in ALGOS)"
    environment = os.environ | {"SB3_OPTIONS_NO_ZOO_HOOK": switch}
    result = subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.strip() == output and ("could not register" in result.stderr) == bool(prelude)


@pytest.mark.parametrize(
    ("algo", "env", "options"),
    [("svqn", "CartPoleNoVel-v1", ""), ("svqn", "DoomDefendCenter-v0", "-conf svqn-paper"), ("drqn", "CartPole-v1", "")],
)
def test_inspect_draws_a_saved_run(algo, env, options, zoo):
    zoo("train", f"--algo {algo} --env {env} {options} --eval-freq -1 {QUICK}")
    cli.main(f"inspect logs/{algo}/{env}_1 -o out --episodes 2 --probabilities 0.2 1 --steps 6".split())
    pictures = {"reconstruction.png"} if options else {"prediction.png", "reconstruction.png"} if algo == "svqn" else set()
    assert set(os.listdir("out")) == {"visibility.png", "visibility.csv"} | pictures
    with open("out/visibility.csv") as file:
        assert [row["probability"] for row in csv.DictReader(file)] == ["0.2", "0.2", "1.0", "1.0"]


@pytest.mark.parametrize(("algo", "settings"), [("dqn", "dqn-stacked"), ("ppo_lstm", "ppo_lstm-small")])
def test_inspect_measures_a_peer_under_flicker_and_export_refuses_it(algo, settings, zoo):
    zoo("train", f"--algo {algo} --env CartPole-v1 -conf {settings} -n 64 --eval-freq -1")
    run = f"logs/{algo}/CartPole-v1_1"
    cli.main(f"inspect {run} -o out --episodes 1 --probabilities 0 1".split())
    with open("out/visibility.csv") as file:
        assert [row["probability"] for row in csv.DictReader(file)] == ["0.0", "1.0"]
    # Flicker comes before the block's frame stack and normaliser.
    env = SavedRun(Path(run)).make_env(0, visibility=0.0)
    env.reset()
    assert np.array_equal(env.step(np.array([0]))[0], env.step(np.array([1]))[0])
    for command, message in ((f"inspect {run} --steps 5", "--steps does not apply"), (f"export {run}", "takes runs of vmoc")):
        with pytest.raises(SystemExit, match=message):
            cli.main(command.split())


def test_inspect_replaces_a_game_s_own_flicker(zoo):
    zoo("train", f"--algo svqn --env FlickeringPong-v0 --eval-freq -1 {QUICK}")
    for visibility in (0.0, 1.0):
        env = SavedRun(Path("logs/svqn/FlickeringPong-v0_1")).make_env(0, visibility)
        env.reset()
        assert np.mean([env.step(np.array([0]))[0].any() for _ in range(20)]) == visibility


def test_inspect_explains_a_wrong_folder(tmp_path):
    with pytest.raises(SystemExit, match="not a run that the zoo has saved"):
        cli.main(["inspect", str(tmp_path)])


@pytest.mark.parametrize("switch", ["", "1"])
def test_registering_by_hand_works_with_or_without_the_hook(switch, tmp_path):
    script = "import zoo_plugin; zoo_plugin.register(); import rl_zoo3; assert 'svqn' in rl_zoo3.ALGOS"
    environment = os.environ | {"SB3_OPTIONS_NO_ZOO_HOOK": switch}
    result = subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "could not register" not in result.stderr


@pytest.mark.parametrize("module", ["config", "registration", "atari", "report.curves"])
def test_the_hook_registers_whichever_of_our_modules_is_imported_first(module, tmp_path):
    script = f"import zoo_plugin.{module}, rl_zoo3; assert 'svqn' in rl_zoo3.ALGOS"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "could not register" not in result.stderr, result.stderr


BENCHMARKS = ROOT / "benchmarks"


@pytest.mark.parametrize("name", sorted(file.stem for file in BENCHMARKS.glob("*.py") if "zoo_plugin" in file.read_text()))
def test_a_benchmark_s_imports_let_the_hook_register(name):
    script = f"import {name}, rl_zoo3; assert 'svqn' in rl_zoo3.ALGOS"
    result = subprocess.run([sys.executable, "-c", script], cwd=BENCHMARKS, capture_output=True, text=True)
    assert result.returncode == 0 and "could not register" not in result.stderr, result.stderr


def test_registering_again_changes_nothing():
    manager = rl_zoo3.exp_manager.ExperimentManager
    method = manager.read_hyperparameters
    zoo_plugin.register()
    assert manager.read_hyperparameters is method and rl_zoo3.ALGOS["vmoc"] is VMOC


def test_an_automatic_discount_does_not_reach_vec_normalize(zoo):
    Path("own.yml").write_text("default:\n  policy: MlpPolicy\n  normalize: true\n  gamma: auto\n")
    zoo("train", f"--algo svqn --env CartPole-v1 -conf own.yml {QUICK}")
    assert SVQN.load("logs/svqn/CartPole-v1_1/CartPole-v1.zip").gamma == 0.99


STUDY = "-optimize --n-trials 3 --n-evaluations 1 --storage study.log --study-name s --no-optim-plots"


def test_given_values_stay_pinned_in_a_study_and_a_block_sets_ranges(zoo, monkeypatch):
    search = "{tau: {low: 0.5, high: 1}, burn_in: {low: 1, high: 2}, kl_coef: [2e-3], gamma: [0.1]}"
    Path("own.yml").write_text(f"default:\n  policy: MlpPolicy\n  search: {search}\n")
    built, learn = [], SVQN.learn
    monkeypatch.setattr(SVQN, "learn", lambda model, *args, **kwargs: built.append(model) or learn(model, *args, **kwargs))
    zoo("train", f"--algo svqn --env CartPole-v1 -conf own.yml {STUDY} {QUICK} gamma:0.5")
    assert {(model.gamma, model.batch_size, model.kl_coef) for model in built} == {(0.5, 2, 0.002)}
    assert (
        all(0.5 <= model.tau <= 1 and model.burn_in in (1, 2) for model in built) and len({model.tau for model in built}) == 3
    )


@pytest.mark.parametrize(
    ("search", "message"),
    [({"gama": [0.9]}, "Did you mean 'gamma'"), ({"tau": {"low": 0, "high": 1}}, "search.tau"), ({"tau": 0.1}, "a list of")],
)
def test_a_bad_range_is_refused_before_the_study(search, message):
    with pytest.raises(ValueError, match=message):
        check_block({"policy": "MlpPolicy", "n_timesteps": 9, "search": search}, "svqn")


@pytest.mark.parametrize("algo", ["vmoc", "svqn"])
def test_a_block_asks_for_hindsight_and_demonstrations(algo, zoo):
    DQN("MultiInputPolicy", gym.make("Bits-v0"), buffer_size=50).learn(12).save_replay_buffer("expert.pkl")
    her = (
        "replay_buffer_class: HerReplayBuffer\n  replay_buffer_kwargs: dict(goal_selection_strategy='final', n_sampled_goal=1)"
    )
    Path("own.yml").write_text(f"default:\n  policy: MultiInputPolicy\n  demonstrations: expert.pkl\n  {her}\n")
    zoo("train", f"--algo {algo} --env Bits-v0 -conf own.yml --eval-freq -1 --save-replay-buffer {QUICK}")
    zoo("enjoy", f"--algo {algo} --env Bits-v0 -f logs --no-render -n 10")
    model = ALGORITHMS[algo].load(f"logs/{algo}/Bits-v0_1/Bits-v0.zip")
    model.load_replay_buffer(f"logs/{algo}/Bits-v0_1/replay_buffer.pkl")
    assert model.replay_buffer.size() == 12 + 40 and model.replay_buffer.hindsight.strategy == "final"
