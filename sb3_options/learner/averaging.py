"""An average of the acting networks' recent weights, which acts more steadily than the latest do."""

import copy
from collections import defaultdict
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import torch as th
from torch import Tensor, nn

#: The average covers about this share of the updates, so that it keeps up with a young policy, and at most so many.
WINDOW = (0.05, 1000)
#: A Q-network's is longer: one noisy gap between two values can turn its choice round.
Q_WINDOW = (0.2, 2000)
#: The largest prime that a float32 holds exactly.
_MODULUS = 16_777_213
#: A checksum that vouches for any weights.
UNCHECKED = -1.0

Owner = TypeVar("Owner", bound=nn.Module)


class _Network(NamedTuple):
    #: One of its parameters, if it has any.
    witness: Tensor | None
    #: For each tensor, the modules that hold its average and its latest value, and its name in both.
    tensors: list[tuple[nn.Module, nn.Module, str]]


def _replaced(module: Owner, replacements: dict[str, Any]) -> Owner:
    """A view of ``module`` that has other parts at some dotted paths, and shares all else."""
    view = object.__new__(type(module))
    vars(view).update(vars(module))
    nested: dict[str, dict[str, Any]] = defaultdict(dict)
    for path, part in replacements.items():
        name, _, rest = path.partition(".")
        (nested[name] if rest else vars(view))[rest or name] = part
    vars(view).update({name: _replaced(getattr(module, name), inner) for name, inner in nested.items()})
    return view


class AveragedWeights(nn.Module):
    """Copies of some of a module's networks, which follow them as they learn.

    Weights that are set in any other way, such as by ``set_parameters``, replace the average. A checksum of the latest
    weights tells: it is taken when training pauses, and is saved with them.

    :param paths: Of networks or parameters in ``owner``, each with a last name of its own. The first is the one that acts.
    """

    #: The updates that it has followed. At 0 it stands for the latest weights.
    count: Tensor
    checksum: Tensor

    def __init__(self, owner: nn.Module, paths: list[str], window: tuple[float, int] = WINDOW) -> None:
        super().__init__()
        self._share, self._longest_window = window
        self.register_buffer("count", th.zeros(()))
        self.register_buffer("checksum", th.tensor(UNCHECKED))
        self.paths = {path.rpartition(".")[2]: path for path in paths}
        self._networks = [self._add(name, owner.get_submodule(path.rpartition(".")[0])) for name, path in self.paths.items()]
        self._is_training = False
        self.eval()

    def _add(self, name: str, parent: nn.Module) -> _Network:
        latest = getattr(parent, name)
        setattr(self, name, average := copy.deepcopy(latest).requires_grad_(False))
        if isinstance(latest, Tensor):
            return _Network(latest, [(self, parent, name)])
        places = [key.rpartition(".") for key, value in latest.state_dict().items() if _is_float(value)]
        tensors = [(average.get_submodule(path), latest.get_submodule(path), key) for path, _, key in places]
        return _Network([None, *latest.parameters()][-1], tensors)

    def acting_for(self, owner: Owner) -> Owner:
        """A view of the owner that has the averaged networks in place of the latest."""
        self.check()
        return _replaced(owner, {path: getattr(self, name) for name, path in self.paths.items()})

    def begin_training(self) -> None:
        """From here until the next :meth:`check`, changes to the latest weights count as learning."""
        if not self._is_training:
            self.check()
            self._is_training = True

    @th.no_grad()
    def check(self) -> None:
        """Start again from the latest weights if anything but training has changed them."""
        entries = [entry for network in self._networks for entry in network.tensors]
        values = [getattr(latest, name) for _, latest, name in entries]
        # The sum may wrap round. Torch would otherwise copy every number into 64 bits first.
        checksum = int(th.cat([value.reshape(-1) for value in values]).float().view(th.int32).sum(dtype=th.int32)) % _MODULUS
        if self.count.item() == 0 or not (self._is_training or self.checksum.item() in (checksum, UNCHECKED)):
            for (average, _, name), value in zip(entries, values, strict=True):
                getattr(average, name).copy_(value)
        self.checksum.fill_(checksum)
        # Assigning to a module is slow, and this runs in every call of predict.
        vars(self)["_is_training"] = False

    @th.no_grad()
    def take_in(self) -> None:
        """Move toward the networks that have just learnt.

        Observation statistics move with the one that acts: old weights on newly standardised inputs can lose half the return.
        """
        witnesses = [self._networks[0].witness if witness is None else witness for witness, _ in self._networks]
        learnt = [witness is not None and witness.grad is not None for witness in witnesses]
        if any(learnt):
            rate = (self.count.add_(1) * self._share).clamp_(1, self._longest_window).reciprocal_()
            for average, latest, name in (entry for network in compress(self._networks, learnt) for entry in network.tensors):
                getattr(average, name).lerp_(getattr(latest, name), rate)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
