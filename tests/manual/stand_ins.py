"""Tiny data sets, runs and pretrained networks, under the names that the manual uses."""

import numpy as np
import timm
import torch
from PIL import Image
from support.authors_layouts import Weights, xresnet_18_eighth
from support.clips import uneven_times, write_clip
from support.gaze_fixtures import write_salicon

from fovtransforms import datasets, demo, models
from fovtransforms._utils.imagenet import imagenet_a_classes

SIDE = 32
CLASSES = datasets.imagenet_classes()
PETS = "cat", "dog"
FALCON = {"layers": "4,M,4", "width": 8, "size": SIDE, "cell": 8, "glimpse_size": 4, "steps": 2}
GFNET = {"encoder": "4,M,4", "width": 8, "size": SIDE, "patch_size": 8, "steps": 3}

_create_model = timm.create_model


def tiny_timm_model(name, pretrained=False, **options):
    """Replaces `timm.create_model`: the same family and input size, with nothing to download."""
    if name.startswith("vit"):
        return _create_model(name, **options, embed_dim=8, depth=1, num_heads=1)
    if name.startswith("vgg"):
        network = timm.models.VGG([4, "M", "M", "M", "M", "M"], mlp_ratio=0.01, **options)
    else:
        # torch crashes on the gradient of a strided 1×1 convolution with few channels.
        shape = {"layers": [1] * 4, "channels": [16] * 4, "stem_type": "deep", "stem_width": 2}
        network = timm.models.ResNet(timm.models.resnet.BasicBlock, **shape, **options)
    network.pretrained_cfg = timm.get_pretrained_cfg(name).to_dict()
    return network


def _picture(random):
    """A bright square on dim noise, so that GrabCut and DDT have something to find."""
    pixels = random.integers(40, 70, (40, 48, 3), dtype=np.uint8)
    pixels[13:27, 17:31] += random.integers(100, 180, 3, dtype=np.uint8)
    return Image.fromarray(pixels)


def _write_images(root):
    random, wnids = np.random.default_rng(0), imagenet_a_classes()[:2]
    test_sets = "imagenet-a", "imagenet-500", "runs/active/canvases/test"
    folders = {f"{name}/{wnid}": 1 for name in test_sets for wnid in wnids}
    folders |= {"photos": 2, "places": 1}
    folders |= {f"pets/{name}": 3 for name in PETS}
    for name, classes, parts in (
        ("imagenet", wnids, {"train": 12, "val": 1}),
        ("ecoset", PETS, {"train": 2, "val": 1, "test": 1}),
        ("cifar10", PETS, {"train": 2, "test": 1}),
        ("cifar10-jpeg", PETS, {"train": 2, "test": 1}),
    ):
        folders |= {f"{name}/{part}/{c}": count for part, count in parts.items() for c in classes}
    for folder, count in folders.items():
        (root / folder).mkdir(parents=True)
        for index in range(count):
            _picture(random).save(root / folder / f"{index}.jpg")
    photograph = demo.photograph().resize((400, 300))
    photograph.save(root / "photo.jpg")
    photograph.save(root / "in.ppm")
    photograph.convert("1").save(root / "mask.png")
    write_salicon(root / "salicon", train=4, val=1)


def _write_recording(root):
    write_clip(
        root / "scene.mp4", [np.asarray(Image.open(root / "photo.jpg"))] * 3, uneven_times(3)
    )
    rows = [f"{ms},{100 if ms < 150 else 300},120\n" for ms in range(0, 300, 10)]
    (root / "gaze.csv").write_text("time_ms,x,y\n" + "".join(rows))


def _classifier(classes=CLASSES, **fields):
    return models.Classifier(models.ClassifierConfig(classes, "xresnet-10-0.125", SIDE, **fields))


def _write_runs(root):
    plain, rblur = _classifier(), _classifier(front_end="rblur", noise_std=0.125)
    falcon, gfnet = models.Falcon(plain, **FALCON), models.GFNet(classes=CLASSES, **GFNET)
    for model in (falcon, gfnet):
        model.trained.fill_(True)
    for path, model in {
        "plain/best.pt": plain,
        "rblur/best.pt": rblur,
        "ecoset/best.pt": _classifier(PETS),
        "rblur-gaze/best.pt": models.GazeModel.on(rblur),
        "falcon/best.pt": falcon,
        "gfnet/best.pt": gfnet,
        "active/rival/best.pt": plain,
        "active/falcon/best.pt": falcon,
        "active/gfnet/best.pt": gfnet,
        "lgv/snapshots/1.pt": plain,
    }.items():
        models.save(model, root / path)


def _blank_weights(module):
    """Zeros of the right shapes, which take no room in a file."""
    return {key: torch.zeros(()).expand(value.shape) for key, value in module.state_dict().items()}


def _write_authors_files(root):
    weights = Weights()
    xresnet_18_eighth(weights, torch.zeros(1, 3, SIDE, SIDE), len(CLASSES))
    torch.save({f"classifier.{key}": value for key, value in weights.items()}, root / "theirs.ckpt")
    falcon, gfnet = models.Falcon(torch.nn.Identity()), models.GFNet(patch_size=8)
    torch.save({"model": _blank_weights(falcon.dorsal)}, root / "model.pth")
    parts = {"fc": gfnet.classifier, "policy": gfnet.policy}
    parts |= dict.fromkeys(["model_prime_state_dict", "model_state_dict"], gfnet.local_encoder)
    entries = {name: _blank_weights(part) for name, part in parts.items()}
    torch.save(entries | {"patch_size": 8}, root / "theirs.pth.tar")


def write_stand_ins(root):
    """Call it with `tiny_timm_model` in place."""
    torch.manual_seed(0)
    _write_images(root)
    _write_recording(root)
    _write_runs(root / "runs")
    _write_authors_files(root)
    return root
