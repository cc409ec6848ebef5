"""What each fixation policy costs, as a multiple of a plain forward pass of the ImageNet model.

python benchmarks/fixations.py

The cases take turns, and each ratio is the median over the rounds. Five fixed fixations should
cost at most 5.4 passes, and five predicted ones at most 6.5. Weights are random: speed does not
depend on them.
"""

import argparse
import statistics
import time

import torch

from fovtransforms.models import Classifier, ClassifierConfig, GazeModel, use_scanpaths


def make_cases(backbone: str, size: int) -> dict[str, Classifier]:
    def model(front_end: str, fixations: str = "five") -> Classifier:
        noise = 0.125 * (front_end == "rblur")
        classes = tuple(map(str, range(1000)))
        return Classifier(
            ClassifierConfig(classes, backbone, size, front_end, noise, fixations=fixations)
        )

    def predicting(front_end: str, count: int, shared: bool = True) -> Classifier:
        classifier = model(front_end)
        gaze = GazeModel.on(classifier if shared else model(front_end))
        return use_scanpaths(classifier, gaze, count)

    return {
        "plain": model("none"),
        "R-Blur, centre": model("rblur", "center"),
        "R-Blur, five fixed": model("rblur"),
        "R-Blur, one predicted": predicting("rblur", 1),
        "R-Blur, five predicted": predicting("rblur", 5),
        "R-Warp, five predicted": predicting("rwarp", 5),
        "R-Blur, five predicted, two trunks": predicting("rblur", 5, shared=False),
    }


@torch.no_grad()
def seconds(model: Classifier, images: torch.Tensor) -> float:
    """Wall time on a GPU; CPU time otherwise, which other programs disturb less."""
    if not images.is_cuda:
        start = time.process_time()
        model(images)
        return time.process_time() - start
    torch.cuda.synchronize()
    start = time.perf_counter()
    model(images)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    on_gpu = torch.cuda.is_available()
    parser.add_argument("--device", type=torch.device, default="cuda" if on_gpu else "cpu")
    parser.add_argument("--backbone", default="xresnet-18-2")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=256 if on_gpu else 2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    size, device = arguments.size, arguments.device
    images = torch.rand(arguments.batch_size, 3, size, size, device=device)
    cases = make_cases(arguments.backbone, size)
    for model in cases.values():
        model.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    _warm_up, *rounds = (
        {name: seconds(model, images) for name, model in cases.items()}
        for _ in range(arguments.rounds + 1)
    )

    print(f"{arguments.backbone} at {size}, batch {len(images)}, {device}")
    for name in cases:
        ratios = [times[name] / times["plain"] for times in rounds]
        rate = len(images) / statistics.median(times[name] for times in rounds)
        print(
            f"{name:36}{rate:10,.1f} images/s {statistics.median(ratios):6.2f}× "
            f"({min(ratios):.2f}–{max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
