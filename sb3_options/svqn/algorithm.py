"""The SVQN algorithm."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from torch import Tensor

from sb3_options.recurrent.algorithm import RecurrentAlgorithm
from sb3_options.recurrent.buffer import SequenceReplayBuffer, SequenceSamples
from sb3_options.recurrent.policy import RecurrentPolicy
from sb3_options.support import checks
from sb3_options.svqn.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_options.svqn.update import infer


class SVQN(RecurrentAlgorithm):
    """Sequential Variational Soft Q-Learning Network: off-policy learning with memory, for partly observed tasks.

    With ``Box`` actions, a SAC actor and twin critics take the Q-network's place.

    :param policy: ``MlpPolicy``, ``CnnPolicy`` or ``MultiInputPolicy``.
    :param env: The environment to learn from, or its Gymnasium id.
    :param learning_rate: The learning rate of every network, or a function of the progress remaining (1 to 0).
    :param buffer_size: The size of the replay buffer, in transitions.
    :param learning_starts: How many steps of random actions come before learning.
    :param batch_size: The number of windows in a gradient step, each of ``sequence_length`` transitions.
    :param tau: How far the target critics move in an update, from 0 to 1.
    :param gamma: The discount factor.
    :param train_freq: Train every so many steps, or give a pair such as ``(2, "episode")``.
    :param gradient_steps: The gradient steps after each rollout; -1 for one per transition collected.
    :param action_noise: Noise added to ``Box`` actions while collecting.
    :param replay_buffer_class: A subclass of :class:`SequenceReplayBuffer`.
    :param replay_buffer_kwargs: Passed to the replay buffer.
    :param optimize_memory_usage: Observations are stored once with either value.
    :param n_steps: The number of rewards summed before bootstrapping.
    :param ent_coef: The temperature: a number in units of reward, ``"auto"``, or ``"auto_0.1"`` to tune it from 0.1.
    :param target_update_interval: Update the target critics every so many gradient steps.
    :param target_entropy: The entropy that a tuned ``ent_coef`` aims at, in nats.
    :param sequence_length: The number of steps in a window that get a loss.
    :param burn_in: The number of steps before a window that only warm up the recurrent state.
    :param store_states: Start windows from the recurrent state that the agent had then, instead of from zero.
    :param kl_coef: The weight of the two KL terms.
    :param reconstruction_coef: The weight of the two reconstruction terms.
    :param balance_losses: Divide the TD loss by its running mean, and the observations' reconstruction error by their
        variance, so that the two weights mean the same on every task.
    :param exploration_fraction: The share of training over which the chance of a random discrete action changes.
    :param exploration_initial_eps: That chance at the start.
    :param exploration_final_eps: That chance at the end.
    :param max_grad_norm: Clip the gradient's norm to this, or ``None``.
    :param compile_update: Run the losses through ``torch.compile``, and on CUDA as a CUDA graph. It is meant for a GPU.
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
    _rules = RecurrentAlgorithm._rules | {"kl_coef": checks.number(), "reconstruction_coef": checks.number()}
    _loss_settings = (*RecurrentAlgorithm._loss_settings, "kl_coef", "reconstruction_coef")

    def __init__(
        self,
        policy: str | type[RecurrentPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 5e-4,
        buffer_size: int = 1_000_000,
        learning_starts: int = 1000,
        batch_size: int = 16,
        tau: float = 0.02,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[SequenceReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        ent_coef: float | str = "auto",
        target_update_interval: int = 1,
        target_entropy: float | str = "auto",
        *,
        sequence_length: int = 16,
        burn_in: int = 0,
        store_states: bool = True,
        kl_coef: float = 0.01,
        reconstruction_coef: float = 1.0,
        balance_losses: bool = True,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 0.0,
        exploration_final_eps: float = 0.0,
        max_grad_norm: float | None = 10.0,
        compile_update: bool = False,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            buffer_size=buffer_size,
            learning_starts=learning_starts,
            batch_size=batch_size,
            tau=tau,
            gamma=gamma,
            train_freq=train_freq,
            gradient_steps=gradient_steps,
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,
            ent_coef=ent_coef,
            target_update_interval=target_update_interval,
            target_entropy=target_entropy,
            max_grad_norm=max_grad_norm,
            compile_update=compile_update,
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            use_sde_at_warmup=use_sde_at_warmup,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
        )
        self.sequence_length = sequence_length
        self.burn_in = burn_in
        self.store_states = store_states
        self.kl_coef = kl_coef
        self.reconstruction_coef = reconstruction_coef
        self.balance_losses = balance_losses
        self.exploration_fraction = exploration_fraction
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_final_eps = exploration_final_eps
        if _init_setup_model:
            self._setup_model()

    def _infer(
        self, batch: SequenceSamples, state: Tensor, outputs: Tensor
    ) -> tuple[Tensor, Tensor | float, dict[str, Tensor]]:
        if not isinstance(self.policy, MlpPolicy) or self.kl_coef == self.reconstruction_coef == 0:
            return super()._infer(batch, state, outputs)
        latents, terms = infer(self.policy, batch, state, outputs, relative=self.balance_losses)
        kl, reconstruction = terms.kl + terms.prior_kl, terms.reconstruction_loss + terms.prior_reconstruction_loss
        return (
            self.policy.belief(outputs, latents),
            self.kl_coef * kl + self.reconstruction_coef * reconstruction,
            terms._asdict(),
        )
