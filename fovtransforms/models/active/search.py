"""FALcon's search for objects: every cell of every image, advanced together."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

from .dorsal import expand, grid_cells

Look = Callable[[Tensor, Tensor], Tensor]
"""From boxes `[N, 4]` and their images' indices `[N]` to the dorsal network's five sigmoids."""


class Search(NamedTuple):
    """Where the box of each grid cell ended. Cells are numbered row by row.

    Attributes:
        starts: `[cells, 4]`, the cells themselves. Their centres are the fixation points.
        boxes: `[B, cells, 4]`, each cell's last box.
        objectness: `[B, cells]`, 1 − the switch output at its last look.
        survived: `[B, cells]`, true where the network never switched away.
        threshold: `[B]`, the switch threshold at which each image's search ended.
    """

    starts: Tensor
    boxes: Tensor
    objectness: Tensor
    survived: Tensor
    threshold: Tensor


class _Memory:
    """Looks at each distinct box of an image once. Paths merge, since all move on one grid."""

    def __init__(self, look: Look, longest: int, like: Tensor) -> None:
        self._look, self._base = look, longest + 1
        self._powers = self._base ** torch.arange(5, device=like.device)
        self._keys, self._outputs = self._powers[:0], like.new_empty(0, 5)  # in order of key

    def __call__(self, boxes: Tensor, index: Tensor) -> Tensor:
        keys = (boxes * self._powers[:4]).sum(1) + index * self._powers[4]
        new = keys[~torch.isin(keys, self._keys)].unique()
        if len(new):
            digits = new[:, None] // self._powers
            outputs = self._look(digits[:, :4] % self._base, digits[:, 4])
            self._keys, order = torch.cat([self._keys, new]).sort()
            self._outputs = torch.cat([self._outputs, outputs])[order]
        return self._outputs[torch.searchsorted(self._keys, keys)]


def search(look: Look, like: Tensor, size: int, cell: int, steps: int, threshold: float) -> Search:
    """Grow a box from each cell of some square images of side `size`.

    `like` has a row for each image, and the device and dtype for the scores. An image where no cell
    survives is searched again at thresholds that rise by 0.05, up to 0.95.
    """
    starts = grid_cells(size, cell, like.device)
    count, cells = len(like), len(starts)
    remember = _Memory(look, size + cell, like)
    boxes = starts.repeat(count, 1)
    switch = like.new_zeros(count * cells)
    moves = torch.zeros_like(switch, dtype=torch.int64)
    survived = torch.zeros_like(switch, dtype=torch.bool)
    ended_at = like.new_zeros(count)

    for limit in _rising_from(threshold):
        waiting = ~survived.view(count, cells).any(1)
        if not waiting.any():
            break
        ended_at.masked_fill_(waiting, limit)
        # A path does not depend on the threshold, so a dropped row resumes where it stopped.
        rows = (waiting.repeat_interleave(cells) & (switch < limit)).nonzero()[:, 0]
        while len(rows):
            before = boxes[rows]
            outputs = remember(before, rows // cells)
            stays = outputs[:, 4] < limit
            after = torch.where(stays[:, None], expand(before, outputs, size, cell), before)
            boxes[rows], switch[rows] = after, outputs[:, 4]
            moves[rows] += stays
            # A box that did not move would get the same answer at every later step.
            settled = (after == before).all(1) | (moves[rows] == steps)
            survived[rows] = stays & settled
            rows = rows[stays & ~settled]

    shape = count, cells
    return Search(
        starts, boxes.view(*shape, 4), 1 - switch.view(shape), survived.view(shape), ended_at
    )


def _rising_from(first: float) -> list[float]:
    later = (round(first + 0.05 * rise, 9) for rise in range(1, 20))
    return [first, *(limit for limit in later if limit <= 0.95)]


def suppress(found: Search, overlap: float) -> Tensor:
    """Return which survivors `[B, cells]` outlast non-maximum suppression. Ties go to low cells.

    Each round keeps one box of every image. torchvision's `batched_nms` would instead loop over the
    images or compare boxes across them, and promises no order among equal scores.
    """
    left, kept = found.survived.clone(), torch.zeros_like(found.survived)
    images = torch.arange(len(left), device=left.device)
    while left.any():
        best = found.objectness.masked_fill(~left, -1).argmax(1)
        kept[images, best] |= left[images, best]
        left[images, best] = False
        left &= box_iou(found.boxes[images, best, None], found.boxes)[:, 0] <= overlap
    return kept
