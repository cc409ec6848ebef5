"""FALcon and GFNet as their authors run them: one image, one cell and one step at a time.

These use the models' networks and configs, and none of their logic.
"""

from typing import NamedTuple

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate, pad


def normalise(image):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).to(image)
    return (image - mean[:, None, None]) / std[:, None, None]


def crop(image, box, side):
    x0, y0, x1, y1 = box
    window = image[:, y0:y1, x0:x1]
    window = pad(window, (0, x1 - x0 - window.shape[2], 0, y1 - y0 - window.shape[1]))
    return interpolate(window[None], side, mode="bilinear", align_corners=False)


def grown(box, outputs, config):
    left, right, top, bottom = (config.cell if output >= 0.5 else 0 for output in outputs[:4])
    moved = box[0] - left, box[1] - top, box[2] + right, box[3] + bottom
    return tuple(min(max(edge, 0), config.size) for edge in moved)


def iou(a, b):
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    shared = max(width, 0) * max(height, 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def non_maximum_suppression(items, score, overlap):
    kept = []
    for item in sorted(items, key=lambda item: (-score(item), item.cell)):
        if all(iou(item.box, other.box) <= overlap for other in kept):
            kept.append(item)
    return kept


class Found(NamedTuple):
    cell: int
    box: tuple
    point: tuple
    objectness: float = 0.0
    logits: torch.Tensor | None = None
    confidence: float = 0.0


def survivors_at(threshold, model, normalised):
    config, survivors = model.config, []
    starts = range(0, config.size, config.cell)
    for cell, (y, x) in enumerate((y, x) for y in starts for x in starts):
        box = x, y, x + config.cell, y + config.cell
        for _ in range(config.steps):
            outputs = model.dorsal(crop(normalised, box, config.glimpse_size))[0].sigmoid().tolist()
            if outputs[4] >= threshold:
                break
            box = grown(box, outputs, config)
        else:
            point = x + config.cell / 2, y + config.cell / 2
            survivors.append(Found(cell, box, point, 1 - outputs[4]))
    return survivors


@torch.no_grad()
def falcon(model, image, ventral_size):
    """Return the kept boxes by falling confidence, all survivors, and the last threshold."""
    config = model.config
    image = interpolate(image[None], config.size, mode="bilinear", antialias=True)[0]
    for percent in range(20, 100, 5):
        if survivors := survivors_at(percent / 100, model, normalise(image)):
            break
    kept = non_maximum_suppression(survivors, lambda item: item.objectness, 0.5)
    whole = Found(-1, (0, 0, config.size, config.size), (config.size / 2, config.size / 2))
    labelled = []
    for item in kept or [whole]:
        logits = model.ventral(crop(image, item.box, ventral_size))[0]
        labelled.append(item._replace(logits=logits, confidence=logits.softmax(0).max().item()))
    ranked = non_maximum_suppression(labelled, lambda item: item.confidence, 0.5)
    return ranked, survivors, percent / 100


def falcon_loss(model, image, target, inside, outside, astray, steps):
    config, loss = model.config, 0
    box, cell = outside if astray else inside, config.cell
    for _ in range(steps):
        logits = model.dorsal(crop(normalise(image), box, config.glimpse_size))[0]
        wanted = [
            box[0] - cell >= target[0],
            box[2] + cell <= target[2],
            box[1] - cell >= target[1],
            box[3] + cell <= target[3],
        ]
        loss += binary_cross_entropy_with_logits(logits[:4], logits.new_tensor(wanted))
        loss += binary_cross_entropy_with_logits(logits[4], logits.new_tensor(astray))
        outputs = logits.sigmoid().tolist()
        box = grown(box, outputs, config)
        if astray and outputs[4] >= 0.5:
            box, astray = inside, False
    return loss


def gfnet(model, image):
    """Return every step's logits, and every patch's box."""
    side, image = model.config.patch_size, normalise(image)[None]
    view = interpolate(image, side, mode="bicubic", align_corners=True)
    encoder, belief, plan, logits, boxes = model.global_encoder, None, None, [], []
    for _ in range(model.config.steps):
        maps = encoder.forward_features(view)
        _, belief = torch.nn.GRU.forward(model.classifier.rnn, maps.mean((2, 3))[None], belief)
        logits.append(model.classifier.fc(belief)[0, 0])
        state = model.policy.state_encoder(maps.contiguous().view(1, 1, -1))
        _, plan = torch.nn.GRU.forward(model.policy.gru, state, plan)
        row, column = model.policy.actor[0](plan)[0, 0].sigmoid().tolist()
        top, left = int(row * (image.shape[2] - side)), int(column * (image.shape[3] - side))
        boxes.append([left, top, left + side, top + side])
        encoder, view = model.local_encoder, image[..., top : top + side, left : left + side]
    return torch.stack(logits), boxes[:-1]
