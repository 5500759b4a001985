"""Soft option policy iteration (VMOC, Theorem 2), exact, for a finite MDP."""

from typing import NamedTuple

import numpy as np
import torch as th
from numpy.typing import ArrayLike

from sb3_options.support import checks


class TabularSolution(NamedTuple):
    """Policies and their soft values. On a "previous option" axis, the last entry is "no option yet"."""

    #: (states, options, actions)
    action_policy: np.ndarray
    #: (states, previous options, options)
    option_policy: np.ndarray
    #: (states, options, actions)
    action_values: np.ndarray
    #: (states, options), as ``VMOC.option_values`` estimates them.
    option_values: np.ndarray
    #: (sweeps, states, options): the option values of each sweep's policies, from the first to the returned ones.
    history: np.ndarray


def _entropy(policy: np.ndarray) -> np.ndarray:
    return th.special.entr(th.from_numpy(policy)).sum(-1).numpy()


def _improved(values: np.ndarray, temperature: float) -> np.ndarray:
    """The policy over the last axis with the best soft value."""
    if temperature == 0:
        return np.eye(values.shape[-1])[values.argmax(-1)]
    return th.from_numpy(values / temperature).softmax(-1).numpy()


def _check_mdp(transitions: np.ndarray, rewards: np.ndarray) -> None:
    if rewards.ndim != 2 or transitions.shape != (*rewards.shape, len(rewards)):
        raise ValueError(
            f"transitions has shape {transitions.shape} and rewards {rewards.shape}. "
            "Give (states, actions, states) and (states, actions)."
        )
    if not (np.all(transitions >= 0) and np.all(transitions.sum(-1) <= 1 + 1e-6) and np.isfinite(rewards).all()):
        raise ValueError("Each transitions[state, action] must be probabilities that sum to at most 1, and rewards finite.")


def soft_option_policy_iteration(
    transitions: ArrayLike,
    rewards: ArrayLike,
    *,
    n_options: int = 4,
    gamma: float = 0.99,
    ent_coef: float = 0.05,
    option_ent_coef: float = 0.05,
    switch_cost: float = 0.0,
    option_rewards: ArrayLike = 0.0,
    tolerance: float = 1e-10,
    max_sweeps: int = 1000,
    seed: int | None = None,
) -> TabularSolution:
    """Evaluate both policies exactly and improve both, until the values stop changing. No sweep lowers a value.

    The coefficients mean what VMOC's fixed ones do, so this is VMOC's exact answer for ``mi_coef=0``.

    :param transitions: (states, actions, states). What a row lacks of 1 is the chance that the episode ends.
    :param rewards: (states, actions).
    :param option_rewards: The paper's ``f``, held fixed: anything that broadcasts to (states, options, actions).
        Without it, all options end up alike.
    :param tolerance: Stop when no value changes by more than this share of the largest.
    :param max_sweeps: Raise a ``RuntimeError`` after this many sweeps.
    :param seed: Start from random policies instead of uniform ones.
    """
    dynamics, payoffs = np.asarray(transitions, dtype=float), np.asarray(rewards, dtype=float)
    _check_mdp(dynamics, payoffs)
    n_options = checks.whole(1)("n_options", n_options)
    if checks.number(0, 1)("gamma", gamma) == 1:
        raise checks.refuse("gamma", gamma, "below 1, or soft values may be infinite")
    weights = {"ent_coef": ent_coef, "option_ent_coef": option_ent_coef, "switch_cost": switch_cost, "tolerance": tolerance}
    for name, value in weights.items():
        checks.number()(name, value)
    n_states, n_actions = payoffs.shape
    payoffs = np.broadcast_to(payoffs[:, None] + np.asarray(option_rewards), (n_states, n_options, n_actions))
    costs = switch_cost * np.vstack([1 - np.eye(n_options), np.zeros(n_options)])

    generator, spread = np.random.default_rng(seed), float(seed is not None)
    action_policy = _improved(spread * generator.normal(size=payoffs.shape), 1.0)
    option_policy = _improved(spread * generator.normal(size=(n_states, *costs.shape)), 1.0)
    history: list[np.ndarray] = []
    for _ in range(checks.whole(1)("max_sweeps", max_sweeps)):
        # Eq. 8 and 9 are linear in the option values once the policies are fixed.
        running = option_policy[:, :-1]
        choice_bonus = option_ent_coef * _entropy(running) - (running * costs[:-1]).sum(-1)
        immediate = payoffs + gamma * np.einsum("sat,to->soa", dynamics, choice_bonus)
        constant = (action_policy * immediate).sum(-1) + ent_coef * _entropy(action_policy)
        moves = np.einsum("soa,sat,top->sotp", action_policy, dynamics, running, optimize=True).reshape(constant.size, -1)
        option_values = np.linalg.solve(np.eye(constant.size) - gamma * moves, constant.ravel()).reshape(constant.shape)
        action_values = immediate + gamma * np.einsum("sat,top,tp->soa", dynamics, running, option_values, optimize=True)
        history.append(option_values)
        if len(history) > 1 and np.abs(history[-1] - history[-2]).max() <= tolerance * np.abs(option_values).max():
            return TabularSolution(action_policy, option_policy, action_values, option_values, np.array(history))
        action_policy = _improved(action_values, ent_coef)
        option_policy = _improved(option_values[:, None] - costs, option_ent_coef)
    raise RuntimeError(f"The values still change after max_sweeps={max_sweeps}. Raise it, or raise tolerance.")
