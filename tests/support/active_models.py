"""Small models whose random weights give varied behaviour, and data to train others on."""

import numpy as np
import torch
from PIL import Image
from torch import nn

from fovtransforms import datasets, models
from fovtransforms.datasets.derived.canvases import write_canvases

CLASSES = ("across", "down", "slanted")


def blobs(count, height, width, dtype=torch.float64):
    coarse = torch.rand(count, 3, 4, 4, dtype=dtype)
    return nn.functional.interpolate(coarse, (height, width), mode="bilinear")


def small_classifier(size=12):
    return models.Classifier(models.ClassifierConfig(CLASSES, "wideresnet-10-0.25", size))


def small_falcon(switch=0.0, **changes):
    """Each output is standardised over some glimpses; the switch is then moved by `switch`."""
    shape = {"layers": "6,M,8", "width": 16, "size": 26, "cell": 4, "glimpse_size": 6, "steps": 5}
    model = models.Falcon(small_classifier(), **shape | changes).double().eval()
    heads = model.dorsal.fovea_control[-1], model.dorsal.saccade_control[-1]
    with torch.no_grad():
        logits = model.dorsal(model.normalise(blobs(128, 24, 24)[..., 6:12, 6:12]))
        for head, values in zip(heads, logits.split(4, 1), strict=True):
            head.weight /= values.std(0)[:, None]
            head.bias -= values.mean(0) / values.std(0)
        heads[1].bias += switch
    model.trained.fill_(True)
    return model


def small_gfnet(**changes):
    shape = {"encoder": "6,M,8,M", "patch_size": 8, "steps": 4, "width": 12, "size": 24}
    model = models.GFNet(classes=CLASSES, **shape | changes).double().eval()
    with torch.no_grad():
        for parameter in (*model.policy.parameters(), *model.classifier.parameters()):
            parameter *= 4
    model.trained.fill_(True)
    return model


def write_stripes(root, counts, size=32, sides=(14, 18), period=3, shaded=False):
    """Write objects, whose stripes name their class, and canvases of them.

    Fine stripes are lost in a glance. Shading tells a glimpse how near its object's edge it is.
    """
    random = np.random.default_rng(0)
    y, x = np.mgrid[:16, :16]
    for seed, (part, count) in enumerate(counts.items()):
        for name, wave in zip(CLASSES, (y, x, x + y), strict=True):
            (root / "objects" / part / name).mkdir(parents=True)
            for number in range(8):
                stripes = 40 * np.sin(wave * 2 * np.pi / period + random.uniform(0, 7))
                pixels = (stripes[..., None] + random.uniform(120, 210, 3)).astype(np.uint8)
                if shaded:
                    pixels[..., :2] = 255 - 20 * abs(np.dstack([x, y]) - 7.5)
                Image.fromarray(pixels).save(root / "objects" / part / name / f"{number}.png")
        objects = datasets.open_samples(root / "objects" / part)
        objects = objects.select(np.arange(count) % len(objects))
        write_canvases(objects, root / "canvases" / part, size, sides, scraps=6, seed=seed)
    return root
