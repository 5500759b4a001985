import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

from sb3_options import SVQN
from sb3_options.replay.images import CompressedImages

SHAPE = (6, 2, 3, 5, 4)
ROWS = np.array([[5, 0, 0], [1, 2, 3]])


@pytest.mark.parametrize(
    "index", [2, -1, (3, 1), slice(1, 4), slice(0), [4, 0], (slice(None), 0), (ROWS[1], np.array([1, 0, 1]))], ids=str
)
def test_a_column_is_read_and_written_as_an_array_is(index):
    rng, column, array = np.random.default_rng(0), CompressedImages(SHAPE), np.zeros(SHAPE, np.uint8)
    column[index] = array[index] = rng.integers(256, size=array[index].shape)
    for read in (index, (ROWS, np.array([1, 0, 1])), (slice(None), 1, 0, slice(2))):
        np.testing.assert_array_equal(column[read], array[read], strict=True)
    np.testing.assert_array_equal(np.asarray(column), array, strict=True)
    column.view(slice(2, 4))[1] = array[3] = 7
    np.testing.assert_array_equal(column[:], array)


def test_a_million_atari_steps_take_under_two_gigabytes():
    pytest.importorskip("ale_py")
    env = gym.make("FlickeringDoubleDunk-v0", flicker_probability=0.0)
    model = SVQN("CnnPolicy", env, buffer_size=400, learning_starts=1000, seed=0).learn(400)
    tracemalloc.start()
    copy = {name: CompressedImages(one.shape) for name, one in model.replay_buffer.columns.items() if one.dtype == np.uint8}
    for name, column in copy.items():
        column[:] = model.replay_buffer.columns[name][:]
    of_images = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    others = sum(one.nbytes for one in model.replay_buffer.columns.values() if isinstance(one, np.ndarray))
    assert 200 < (of_images + others) / 400 < 2000
