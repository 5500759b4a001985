"""Recording on a torch that has not been tested, and the threads that training uses."""

import sys

import pytest
import torch as th

from helpers import IMAGE, At, Counter, Sampled, small
from sb3_options import SVQN
from sb3_options.accelerate import versions
from sb3_options.accelerate.recording import small_kernels


@pytest.fixture
def untested(monkeypatch):
    monkeypatch.setattr(versions, "_TESTED", {"1.0"})
    versions.recording_works.cache_clear()
    yield
    versions.recording_works.cache_clear()


def test_a_torch_that_passes_the_check_records_and_keeps_its_generator(untested):
    before = th.get_rng_state()
    assert versions.recording_works() and th.equal(th.get_rng_state(), before)
    assert small(SVQN, Counter()).learn(24)._runner._acting.is_replaying


def test_one_whose_kernels_differ_warns_once_and_trains_plainly(untested, monkeypatch):
    monkeypatch.setitem(small_kernels._KERNELS, "exp", small_kernels._KERNELS["abs"])
    with pytest.warns(UserWarning, match="cannot be recorded") as caught:
        models = [small(SVQN, Counter()).learn(24) for _ in range(2)]
    assert len(caught) == 1 and not hasattr(models[1]._runner._acting, "is_replaying") and models[1]._n_updates == 1


def test_one_that_lacks_the_private_api_trains_without_it(untested, monkeypatch):
    monkeypatch.setitem(sys.modules, "sb3_options.accelerate.recording", None)
    with pytest.warns(UserWarning, match="cannot be recorded"):
        assert small(SVQN, Counter()).learn(40)._n_updates == 5


@pytest.mark.parametrize(("make_env", "threads"), [(Counter, 1), (lambda: Sampled(IMAGE), 2)])
def test_small_networks_train_on_one_thread_and_the_user_s_setting_is_put_back(make_env, threads):
    seen = []
    th.set_num_threads(2)
    try:
        small(SVQN, make_env()).learn(8, At(4, lambda _: seen.append(th.get_num_threads())))
        assert (seen, th.get_num_threads()) == ([threads], 2)
    finally:
        th.set_num_threads(1)
