"""Ten steps of each attack, beside torchattacks' on the same model and the passes that it needs."""

import copy
from argparse import Namespace
from functools import cache, partial

import torch
import torchattacks
from timing import Builder, Call, Case, Race
from torch import Tensor, nn

from fovtransforms import attacks, datasets, models
from fovtransforms.models.backbones import make_backbone

from .inputs import batch_size, model_side

_EPS, _STEP, _STEPS, _NEIGHBOURS = 8 / 255, 2 / 255, 10, 5
_NO_NETWORK = "a linear map of the mean colour"  # leaves only the attack's own work


def _surrogate(
    options: Namespace, backbone: str, side: int, count: int
) -> tuple[nn.Module, Tensor, Tensor]:
    """A network as it comes, with random weights, and images that it gets right."""
    if backbone == _NO_NETWORK:
        layers = [nn.AvgPool2d(side), nn.Flatten(), nn.Linear(3, 1000)]
    else:
        layers = list(make_backbone(backbone, 1000, side))
    model = nn.Sequential(*layers).to(options.device).eval()
    images = torch.rand(count, 3, side, side, device=options.device)
    with torch.no_grad():
        return model, images, model(images).argmax(1)


def _passes(model: nn.Module, images: Tensor, count: int) -> None:
    leaf = images.detach().requires_grad_()
    for _ in range(count):
        torch.autograd.grad(model(leaf).sum(), leaf)


def _against_torchattacks(options: Namespace, backbone: str, side: int, count: int) -> Race:
    model, images, labels = _surrogate(options, backbone, side, count)
    budget = {"eps": _EPS, "alpha": _STEP, "steps": _STEPS}
    their_lgv = torchattacks.LGV(model, None, verbose=False, **budget)
    their_lgv.load_models([copy.deepcopy(model).eval()])  # which it leaves in training mode

    @cache
    def floor(passes: int) -> tuple[str, Call]:
        return f"{passes} passes", partial(_passes, model, images, passes)

    def case(name: str, ours: partial, peer: nn.Module, passes: int = _STEPS) -> Case:
        peers = {"torchattacks": partial(peer, images, labels)}
        return Case(name, partial(ours, images, labels, _EPS, _STEPS), count, floor(passes), peers)

    cases = [
        case("BIM", partial(attacks.bim, model), torchattacks.BIM(model, **budget)),
        case("PGD", partial(attacks.pgd, model), torchattacks.PGD(model, **budget)),
        case("MIM", partial(attacks.mim, model), torchattacks.MIFGSM(model, **budget)),
        case(
            "VMI",
            partial(attacks.vmi, model),
            torchattacks.VMIFGSM(model, **budget),
            _STEPS + _NEIGHBOURS * (_STEPS - 1),
        ),
        case("TI-FGSM", partial(attacks.ti_fgsm, model), torchattacks.TIFGSM(model, **budget)),
        case("PI-FGSM", partial(attacks.pi_fgsm, model), torchattacks.PIFGSM(model, _EPS, _STEPS)),
        case(
            "APGD, last mistake",
            partial(attacks.apgd, model, last_mistake=True),
            torchattacks.APGD(model, eps=_EPS, steps=_STEPS),
        ),
        case("LGV", partial(attacks.lgv, [model], step_size=_STEP), their_lgv),
    ]
    detail = f"For each image, on {backbone} at {side}. A pass is forward and backward."
    return Race("attacks", detail, cases)


def _tgr(options: Namespace) -> Race:
    backbone = "vit_base_patch16_224" if options.on_gpu else "vit_tiny_patch16_224"
    side, count = model_side(options), batch_size(options, 1, 32)
    model, images, labels = _surrogate(options, backbone, side, count)
    ours, plain = (partial(f, model, images, labels, _EPS) for f in (attacks.tgr, attacks.mim))
    detail = f"For each image, on {backbone} at {side}. torchattacks has no TGR."
    return Race("TGR", detail, [Case("TGR", ours, count, ("MIM", plain))])


def _adaptive(options: Namespace, name: str, count: int) -> Race:
    """What the adaptive attack gains over plain ones that may take as many steps."""
    model = models.load(options.learned / name).to(options.device)
    samples = datasets.open_samples(options.learned / "canvases" / "test")
    samples = datasets.balanced_subset(samples, 10 if options.quick else count)
    job = {"size": model.config.size, "workers": 0, "device": options.device}
    ((pixels, labels),) = datasets.make_loader(samples, batch_size=count, train=False, **job)
    images, seeds = pixels / 255, range(len(labels))

    def case(levels: int) -> Case:
        found = {"clean": images}

        def call(attack: str, steps: int) -> Call:
            run = partial(getattr(attacks, attack), model, images, labels, levels / 255, steps)
            return lambda: found.update({attack: run(seeds=seeds)})

        @torch.no_grad()
        def accuracies() -> dict[str, float]:
            right = {}
            for attack, attacked in found.items():
                seen = model.predict(attacked)
                right[f"% right, {attack}"] = seen.logits.argmax(1) == labels
                if isinstance(model, models.Falcon):
                    right[f"% Any, {attack}"] = seen.any_bound(labels)
            return {key: 100 * value.float().mean().item() for key, value in right.items()}

        ours, apgd = call("adaptive", _STEPS), ("apgd", call("apgd", 2 * _STEPS))
        peers = {"pgd": call("pgd", 2 * _STEPS)}
        return Case(f"{levels}/255", ours, len(labels), apgd, peers, accuracies)

    detail = f"For each image, on the small {name}: two runs of 10 steps, against one of 20."
    return Race("adaptive", detail, [case(2), case(8)])


def races(options: Namespace) -> list[Builder]:
    sizes = [(_NO_NETWORK, 32, 1), (_NO_NETWORK, model_side(options), batch_size(options, 4, 64))]
    if not options.quick:
        sizes.append(("resnet50", 224, batch_size(options, 1, 64)))
    builders: list[Builder] = [partial(_against_torchattacks, options, *size) for size in sizes]
    if options.learned:
        builders += [partial(_adaptive, options, *job) for job in (("falcon", 200), ("gfnet", 500))]
    return [*builders, partial(_tgr, options)]
