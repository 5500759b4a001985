"""The patch encoder, and the defaults for images."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import NatureCNN
from torch.nn import functional as F

from helpers import BOTH, IMAGE, Counter, Sampled, small, weights
from sb3_options import SVQN
from sb3_options.networks.patches import PatchExtractor, coarsen


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def test_it_equals_two_strided_convolutions():
    extractor, frames = PatchExtractor(image(3, 84, 84)), th.randn(2, 3, 84, 84)
    first = F.conv2d(frames, extractor.patch.weight.view(32, 3, 6, 6), stride=6).relu()
    second = F.conv2d(first, extractor.block.weight.view(24, 2, 2, 32).permute(0, 3, 1, 2), stride=2).relu()
    th.testing.assert_close(extractor(frames), extractor.whole(second.permute(0, 2, 3, 1).flatten(1)), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1, 5, 5), (3, 7, 7), (4, 84, 84), (3, 210, 160), (1, 29, 301)])
def test_the_last_pixel_of_any_size_reaches_the_features_and_the_coarse_image(shape):
    th.manual_seed(0)
    extractor, frames = PatchExtractor(image(*shape)), th.zeros(2, *shape)
    frames[1, -1, -1, -1] = -3.0
    assert not th.allclose(*extractor(frames))
    assert coarsen(frames).sum() in (-3.0, -6.0) and max(coarsen(frames).shape[2:]) <= 14


@pytest.mark.parametrize("algorithm", BOTH)
def test_small_images_train_and_the_nature_cnn_is_still_to_be_had(algorithm):
    assert weights(small(algorithm, Sampled(image(9, 11, 3)), "CnnPolicy").learn(28)).isfinite().all()
    with pytest.raises(ValueError, match="ResizeObservation"):
        small(algorithm, Sampled(image(9, 11, 3)), "CnnPolicy", {"image_encoder": "nature"})
    for given in ({"features_extractor_class": NatureCNN}, {"image_encoder": "nature"}):
        policy = small(algorithm, Sampled(IMAGE), "CnnPolicy", given).policy
        assert type(policy.features_extractor) is NatureCNN and not policy.subtract_background


@pytest.mark.parametrize("n_envs", [1, 8])
def test_the_defaults_follow_the_spaces_and_given_values_stand(n_envs):
    model = SVQN("CnnPolicy", make_vec_env(lambda: Sampled(image(84, 84, 1)), n_envs))
    assert model.batch_size * model.replay_buffer.sequence_length == 8 * model.train_freq.frequency * n_envs
    assert 2e9 < model.buffer_size * 84 * 84 <= 2**31 and model.policy.subtract_background
    assert SVQN("CnnPolicy", Sampled(IMAGE), batch_size=16).batch_size == SVQN("MlpPolicy", Counter()).batch_size == 16
    model.batch_size = 3
    model.batch_size = "auto"
    assert model.batch_size == 8
