"""Stored files: those of every released format open, and bad ones are explained."""

import json
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest
from stable_baselines3 import DQN

from fixtures import write
from fixtures.layouts import LAYOUTS
from helpers import IMAGE, VERSION_1, Counter, Masked, Sampled, randomize, small, weights, with_territories
from sb3_options import SVQN, VMOC, ResumableCheckpoint
from sb3_options.vmoc import policies

RUNS = sorted(path.parent for path in VERSION_1.parent.glob("v*/*/model.zip"))


def test_the_last_release_has_a_stored_run_of_every_layout():
    assert {run.name for run in RUNS if run.parent.name == "v2"} == set(LAYOUTS)


@pytest.mark.parametrize("folder", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_the_files_of_every_format_open_whole_act_as_they_did_and_train_on(folder, tmp_path):
    resumed, expected = LAYOUTS[folder.name](), json.loads((folder / "expected.json").read_text())
    write.learn_until_pause(resumed, shutil.copytree(folder / "checkpoint", tmp_path / "run"))
    model = type(resumed).load(folder / "model.zip", resumed.env, device="cpu")
    policy = type(model.policy).load(folder / "policy.pth", device="cpu")
    for opened in (model.policy, policy, resumed.policy):
        np.testing.assert_allclose(write.sequence(opened), json.loads((folder / "sequence.json").read_text()), 1e-4, 2e-5)
        if "outputs" in expected:
            np.testing.assert_allclose(write.outputs(opened), expected["outputs"], atol=1e-5)
    if "buffer" in expected:
        model.load_replay_buffer(folder / "buffer.pkl")
        assert write.digest(model.replay_buffer) == write.digest(resumed.replay_buffer) == expected["buffer"]
    for opened in (model, resumed):
        before, updates = weights(opened), opened._n_updates
        after = weights(opened.learn(24, reset_num_timesteps=False))
        assert opened._n_updates > updates > 0 and after.isfinite().all() and not after.equal(before)


def test_a_saved_model_outlives_a_change_of_default_sizes(tmp_path, monkeypatch):
    model = VMOC("MlpPolicy", Counter(), policy_kwargs={"net_arch": [4]})
    model.save(tmp_path / "model")
    monkeypatch.setitem(policies._DEFAULT_ARCHITECTURE, "option_qf", [7])
    assert weights(VMOC.load(tmp_path / "model")).equal(weights(model))


def from_the_future(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name, key = ("data", "format_version") if "data" in members else ("header.json", "version")
    members[name] = json.dumps(json.loads(members[name]) | {key: 99})
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def flip_a_byte(path):
    contents = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        largest = max(archive.infolist(), key=lambda member: member.file_size)
    contents[largest.header_offset + largest.file_size] ^= 0xFF
    path.write_bytes(contents)


DAMAGE = {
    "newer": (from_the_future, "format 99.*Upgrade"),
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[:-500]), "truncated"),
    "empty": (lambda path: path.write_bytes(b""), "truncated"),
    "corrupt": (flip_a_byte, "damaged"),
    "foreign": (lambda path: DQN("MlpPolicy", Counter(), buffer_size=9).save(path), "not an sb3-options"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["model.zip", "buffer.pkl", "checkpoint/state.npz", "checkpoint/buffer-*"])
def test_a_bad_file_gets_a_clear_error(pattern, damage, tmp_path):
    folder, model = shutil.copytree(VERSION_1 / "svqn", tmp_path / "copy"), LAYOUTS["svqn"]()
    path, (spoil, message) = next(folder.glob(pattern)), DAMAGE[damage]
    spoil(path)
    with pytest.raises(ValueError, match=message):
        if pattern == "model.zip":
            SVQN.load(path)
        elif pattern == "buffer.pkl":
            model.load_replay_buffer(path)
        else:
            model.learn(write.TOTAL, ResumableCheckpoint(folder / "checkpoint"))


def test_another_algorithm_s_or_env_s_files_are_refused():
    with pytest.raises(ValueError, match=r"Use SVQN\.load"):
        VMOC.load(VERSION_1 / "svqn" / "model.zip")
    with pytest.raises(ValueError, match=r"lacks .*options"):
        small(VMOC, Counter()).load_replay_buffer(VERSION_1 / "svqn" / "buffer.pkl")
    with pytest.raises(ValueError, match=r"the model needs Box\(1, 36, 36\)"):
        small(SVQN, Sampled(IMAGE)).load_replay_buffer(VERSION_1 / "svqn" / "buffer.pkl")
    with pytest.raises(ValueError, match="not a saved policy"):
        type(small(SVQN, Counter()).policy).load(VERSION_1 / "svqn" / "model.zip")


def test_a_failed_save_leaves_the_earlier_model(tmp_path):
    model = small(VMOC, Counter())
    model.save(tmp_path / "model")
    model.unpicklable = (step for step in ())
    with pytest.raises(TypeError):
        model.save(tmp_path / "model")
    assert weights(VMOC.load(tmp_path / "model")).equal(weights(model)) and len(list(tmp_path.iterdir())) == 1


def test_saving_and_loading_a_buffer_take_no_second_copy_and_skip_the_empty_part(tmp_path):
    model = small(SVQN, Sampled(IMAGE), buffer_size=200_000)
    buffer = model.replay_buffer
    buffer.pos, filled = 100_000, 100_000 * buffer.row_bytes
    assert buffer.observations.dtype == np.uint8
    tracemalloc.start()
    model.save_replay_buffer(tmp_path / "buffer")
    saving = tracemalloc.get_traced_memory()[1]
    model.load_replay_buffer(tmp_path / "buffer")
    kept, loading = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert saving < 0.3 * filled and loading - kept < 0.3 * filled
    assert (tmp_path / "buffer.pkl").stat().st_size == pytest.approx(filled, rel=0.01)


def test_a_buffer_with_more_options_or_from_sb3_is_refused_for_what_it_is(tmp_path):
    with_territories(Counter(), learning_starts=99).learn(60).save_replay_buffer(tmp_path / "four")
    DQN("MlpPolicy", Counter(), buffer_size=9).save_replay_buffer(tmp_path / "dqn")
    model = small(VMOC, Counter(), n_options=2).learn(8)
    with pytest.raises(ValueError, match="more options"):
        model.load_replay_buffer(tmp_path / "four")
    with pytest.raises(ValueError, match="SB3's SAC, TD3 or DQN"):
        model.load_replay_buffer(tmp_path / "dqn")
    assert model.replay_buffer.size() == 8


def test_a_model_that_was_saved_with_its_buffer_opens_whole():
    model = SVQN.load(VERSION_1.with_name("v2") / "with-buffer.zip", Masked(), device="cpu")
    assert model.replay_buffer.size() == 32 and model.learn(8, reset_num_timesteps=False)._n_updates == 5


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_older_model_s_file_gives_its_parameters(version):
    folder = VERSION_1.with_name(version) / "vmoc"
    model = VMOC.load(folder / "model.zip", device="cpu")
    randomize(model.policy)
    model.set_parameters(folder / "model.zip")
    np.testing.assert_allclose(write.sequence(model.policy), json.loads((folder / "sequence.json").read_text()), 1e-4, 2e-5)
