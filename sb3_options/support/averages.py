"""Averages that leave padding out."""

from torch import Tensor


def masked_mean(values: Tensor, mask: Tensor | None, per_feature: bool = False) -> Tensor:
    """The mean over the rows where ``mask`` is 1, or 0 if there are none.

    :param mask: One entry for each row of ``values``; ``None`` keeps every row.
    :param per_feature: Average over the rows alone, and keep the other axes.
    """
    if mask is None:
        return values.mean(0) if per_feature else values.mean()
    means = (values * mask.reshape(-1, *[1] * (values.dim() - 1))).sum(0) / mask.sum().clamp(min=1)
    return means if per_feature or means.dim() == 0 else means.mean()
