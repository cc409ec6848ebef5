"""What is measured on one batch. Each measure returns named columns, with a row for each image."""

from dataclasses import replace

import torch
from torch import Tensor

from ...attacks.target import Target
from ...models import Falcon
from ..certification import certify
from ..protocol import Protocol
from .attacking import attack
from .images import Batch
from .prepared_model import PreparedModel
from .session import computing_in

ORACLE_SIDE = 7

Columns = dict[str, Tensor]


def oracle_grid(height: int, width: int) -> Tensor:
    """Return the 7×7 points that the oracle tries, from the first pixel to the last.

    Args:
        height: Of the images, in pixels.
        width: Likewise.

    Returns:
        `[49, 2]`, as (x, y), row by row.
    """
    steps = torch.arange(ORACLE_SIDE)
    rows, columns = (steps * (side - 1) // (ORACLE_SIDE - 1) for side in (height, width))
    return torch.cartesian_prod(rows, columns).flip(1).float()


def accuracy(model: PreparedModel, protocol: Protocol, random: bool, batch: Batch) -> Columns:
    """Score a batch under a protocol with at most one budget. `random` is what the model is."""
    if protocol.fixations != "oracle":
        return score(model, protocol, random, batch, model.frozen_fixations(batch.images, protocol))
    points = oracle_grid(*model.scored.resize(batch.images).shape[-2:]).to(batch.images.device)
    each = [score(model, protocol, random, batch, point[None, None]) for point in points]
    columns = {name: torch.stack([one[name] for one in each], 1) for name in each[0]}
    # The label picks a point that is right, and failing that the centre.
    hits = columns["correct"]
    chosen = torch.where(hits.any(1), hits.byte().argmax(1), len(points) // 2)[:, None]
    columns = {name: column.gather(1, chosen)[:, 0] for name, column in columns.items()}
    return columns | {"fixation_correct": hits}


def certificates(model: PreparedModel, batch_size: int, batch: Batch) -> Columns:
    protocol = model.protocol
    assert protocol.certify_sigma is not None
    predictions, radii = certify(
        model.scored,
        batch.images,
        protocol.certify_sigma,
        protocol.certify_samples,
        labels=batch.labels,
        radii=protocol.certify_radii or None,
        alpha=protocol.certify_alpha,
        batch_size=batch_size,
    )
    return {"prediction": predictions, "correct": predictions == batch.labels, "radius": radii}


def score(
    model: PreparedModel, protocol: Protocol, random: bool, batch: Batch, fixations: Tensor | None
) -> Columns:
    """Classify the batch at these fixations, after the attack if there is one."""
    target = Target.of(model.scored, batch.images, batch.labels, fixations)
    columns = _classify(model, target, batch)
    if not protocol.attack:
        return columns
    if protocol.attack != "adaptive":
        columns.pop("any_correct", None)  # The others aim at Top alone.
    columns["distance"] = batch.images.new_zeros(len(batch.images))
    clean = columns["prediction"].clone()
    aimed_at = "any_correct" if "any_correct" in columns else "correct"

    # A random model's mistake may be luck, so all of its images are attacked, and then scored on
    # a draw that the attack has not seen.
    rows = (columns[aimed_at] | random).nonzero()[:, 0]
    while len(rows):
        chosen, aim = batch.select(rows), target.select(rows)
        images, distances = attack(model, protocol, chosen, aim.fixations, random=random)
        found = _classify(model, aim, replace(chosen, images=images)) | {"distance": distances}
        for name, column in columns.items():
            column[rows] = found[name]
        if protocol.precision == "float32" or random:
            break
        # An attack stops at its first mistake. Where float32 does not make that one, try again.
        with computing_in(protocol.precision, images.device):
            rough = _classify(model, aim, replace(chosen, images=images, shared={}))
        rows = rows[found[aimed_at] & ~rough[aimed_at]]
        protocol = protocol.without("precision")
    if not random:  # An attack on Any may put right a Top that was wrong.
        columns["prediction"] = columns["prediction"].where(clean == batch.labels, clean)
        columns["correct"] = columns["prediction"] == batch.labels
    return columns


def _classify(model: PreparedModel, target: Target, batch: Batch) -> Columns:
    network = model.network
    # `predict` would skip whatever a subclass or a hook adds to the forward pass.
    if type(network) is Falcon and not (network._forward_hooks or network._forward_pre_hooks):
        logits, more = _foveate(model, network, batch)
    else:
        logits, more = target.logits(batch.images), {}
    if not logits.amax(1).isfinite().all():
        raise ValueError("The model's logits are NaN or infinite")
    if (label := int(target.labels.max())) >= logits.shape[1]:
        raise ValueError(f"The data has label {label}, but the model {logits.shape[1]} outputs")
    if model.protocol.diagnostics:
        more["confidence"] = logits.float().softmax(1).amax(1)
    predictions = logits.argmax(1)
    return {"prediction": predictions, "correct": predictions == target.labels} | more


def _foveate(model: PreparedModel, falcon: Falcon, batch: Batch) -> tuple[Tensor, Columns]:
    """Top's logits, and FALcon's other columns, from one search."""
    images, labels = model.scored.resize(batch.images), batch.labels
    if model.search_key not in batch.shared:
        batch.shared[model.search_key] = falcon.locate(images)
    located = batch.shared[model.search_key]
    seen = falcon.predict(images, located=located)
    if seen.confidences[seen.labels >= 0].isnan().any():
        raise ValueError("The ventral classifier's logits are NaN")
    columns = {"any_correct": seen.any_bound(labels)}
    if model.protocol.diagnostics:
        each = falcon.predict(images, all_survivors=True, located=located)
        right = (each.labels == labels[:, None]) & ~each.fallback[:, None]
        columns["potential_points"] = each.search.survived.sum(1)
        columns["right_points"] = right.sum(1)
    return seen.logits, columns
