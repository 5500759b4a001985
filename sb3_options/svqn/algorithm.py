"""The SVQN algorithm."""

from typing import Any, ClassVar

from stable_baselines3.common.policies import BasePolicy

from sb3_options.common import settings
from sb3_options.learner.objective import Objective
from sb3_options.svqn.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_options.svqn.predictor import WEIGHT
from sb3_options.svqn.recurrent import RecurrentAlgorithm
from sb3_options.svqn.variational import VariationalBound


class SVQN(RecurrentAlgorithm):
    """Sequential Variational Soft Q-Learning Network: off-policy learning with memory, for partly observed tasks.

    With ``Box`` actions, a SAC actor and twin critics take the Q-network's place.

    :param policy: ``MlpPolicy``, ``CnnPolicy`` or ``MultiInputPolicy``.
    :param env: The environment to learn from, or its Gymnasium id.
    :param learning_rate: The learning rate of every network, or a function of the progress remaining (1 to 0).
        ``"auto"`` falls from 1e-3: for an actor as in VMOC, and for a Q-network as 1 / (1 + updates / 2,000), to 5e-4.
        Without images, that floor sinks toward 1e-4 while the return stalls.
    :param buffer_size: The size of the replay buffer, in transitions. ``"auto"`` is a million, or 2 GB of images.
    :param learning_starts: How many steps of random actions come before learning. ``"auto"`` is 1,000 for each number of a
        ``Box`` action after the first, from 1,000 to 5,000. It is 1,000 for discrete actions, or if steps are stored already.
    :param batch_size: The number of windows in a gradient step, each of ``sequence_length`` transitions. ``"auto"`` is 16,
        or 8 with images.
    :param tau: How far the target critics move in an update, from 0 to 1. ``"auto"`` is 0.1, or 0.02 with images.
    :param gamma: The discount factor. ``"auto"`` is 0.99. With discrete actions on a grid, it rises to that from 0.9: the
        horizon, 1 / (1 - gamma), grows by one step in 2,000 updates.
    :param train_freq: Train every so many steps, or give a pair such as ``(2, "episode")``. ``"auto"`` is 4, or with
        images every 16 steps over all envs.
    :param gradient_steps: The gradient steps after each rollout; -1 for one per transition collected.
    :param action_noise: Noise added to ``Box`` actions while collecting.
    :param replay_buffer_class: A subclass of :class:`SequenceReplayBuffer`.
    :param replay_buffer_kwargs: Passed to the replay buffer.
    :param optimize_memory_usage: Observations are stored once with either value.
    :param n_steps: The number of rewards summed before bootstrapping. With ``"auto"``, a Q-network takes in the
        later errors of its window: with images all, or else as far as its policy agrees. An actor's critics have VMOC's rule.
    :param ent_coef: The temperature: a number in units of reward, ``"auto"``, or ``"auto_0.1"`` to tune it from 0.1.
    :param target_update_interval: Update the target critics every so many gradient steps.
    :param target_entropy: The entropy that a tuned ``ent_coef`` aims at, in nats. ``"auto"`` is as in VMOC.
    :param sequence_length: The number of steps in a window that get a loss, or ``"episode"`` for whole episodes.
        ``"auto"`` is 16. Where episodes are shorter, so are its windows, and a batch has as many more.
    :param burn_in: The number of steps before a window that only warm up the recurrent state.
    :param store_states: Start windows from the recurrent state that the agent had then, kept as float16, or else from zero.
    :param core_rate: The recurrent core's learning rate, as a share of the others'.
    :param kl_coef: The weight of the paper's two KL terms. Each is a mean over the latent state.
    :param reconstruction_coef: The weight of its two reconstruction terms.
    :param prediction_coef: The weight of the errors in predicting the next observation and the reward. With all three
        weights at 0 there is no model.
    :param frame_dropout: Hide frames from the belief in training, so that it learns to go on without them. Each window
        draws its share of blank frames from 0 to this. Only images are blanked or, if there are none, ``Box`` parts.
        ``"auto"`` is 0.9 with a memory and images, in half of the windows that miss no frame, and otherwise 0.
    :param balance_losses: Divide the TD loss by its running mean, and the observations' reconstruction error by their
        variance, so that the two weights mean the same on every task. ``False`` needs a scalar critic.
    :param exploration_fraction: The share of training over which the chance of a random discrete action changes.
    :param exploration_initial_eps: That chance at the start.
    :param exploration_final_eps: That chance at the end. ``model.exploration_rate`` can be set too, as in DQN.
    :param max_grad_norm: Clip the gradient's norm to this, or ``None``.
    :param compile_update: Run the losses through ``torch.compile``. It is meant for a GPU.
    :param record_update: Replay acting and the update from a recording or a CUDA graph, which changes only rounding.
    :param use_sde: gSDE is not supported; nor are ``sde_sample_freq`` and ``use_sde_at_warmup``.
    :param stats_window_size: The number of episodes that the logged means cover.
    :param tensorboard_log: The folder for TensorBoard logs, or ``None``.
    :param policy_kwargs: Passed to the policy; see :class:`MlpPolicy`.
    :param verbose: 0 for no output, 1 for information, 2 for debugging.
    :param seed: The seed of the random generators.
    :param device: ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if there is one.
    :param _init_setup_model: Whether to build the networks now.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }

    policy: MlpPolicy

    def __init__(
        self,
        *args: Any,
        kl_coef: settings.Weight = 0.3,
        reconstruction_coef: settings.Weight = 1.0,
        prediction_coef: settings.Weight = WEIGHT,
        **kwargs: Any,
    ) -> None:
        self.kl_coef, self.reconstruction_coef, self.prediction_coef = kl_coef, reconstruction_coef, prediction_coef
        super().__init__(*args, **kwargs)

    def _make_objectives(self) -> list[Objective]:
        policy, weights = self.policy, (self.prediction_coef, self.kl_coef, self.reconstruction_coef)
        bound = VariationalBound(policy.predictor, policy.belief, *weights, self.balance_losses)
        return [*super()._make_objectives(), *[bound] * any(weights)]
