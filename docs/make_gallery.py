"""Draws the pictures of the manual and the README into docs/images."""

import tempfile
from pathlib import Path
from typing import Any

import av
import PIL.Image
import torch
from matplotlib.figure import Figure
from torchvision.transforms import v2

import fovtransforms as fov
from fovtransforms import cli, demo
from fovtransforms import functional as F
from fovtransforms.demo.sheet import Panel, lay_out

IMAGES = Path(__file__).with_name("images")


def rblur_stages(image: PIL.Image.Image) -> list[list[Panel]]:
    def view(**options: Any) -> PIL.Image.Image:
        return fov.RBlur(demo.FACE, 2, noise_seed=0, **options)(image)

    noisy = fov.GaussianNoise(seed=0)(image)
    stages = [
        Panel(image, "Input", demo.FACE),
        Panel(noisy, "With noise"),
        Panel(view(desaturate=False), "Blurred: desaturate=False"),
        Panel(view(), "Blended with grey: R-Blur"),
        Panel(view(quantize=False), "quantize=False"),
    ]
    return [stages, demo.distance_panels(image)]


def foveation(image: PIL.Image.Image) -> list[list[Panel]]:
    def view(caption: str, **options: Any) -> Panel:
        return Panel(fov.Foveate(demo.FACE, **options)(image), caption, demo.FACE)

    rows = torch.arange(demo.SIDE)[:, None] / demo.SIDE
    checks = (torch.arange(demo.SIDE) // 56 + 4 * rows // 1) % 2
    return [
        [
            Panel(image, "Input"),
            view("Foveate"),
            view("strength=0.4", strength=0.4),
            view('acuity="watson"', acuity="watson"),
            Panel(fov.Foveate().merged(image, [demo.FACE, demo.HELMET]), "Two fixations, merged"),
        ],
        [
            view("field_of_view=30: literal", field_of_view=30),
            view("The same, with scotoma=4", field_of_view=30, scotoma=4),
            view("The same, with tunnel=5", field_of_view=30, tunnel=5),
            Panel(F.variable_blur(image, 9 * (rows - 0.25).abs()), "variable_blur: by row"),
            Panel(F.variable_blur(image, 5 * checks), "variable_blur: in checks"),
        ],
    ]


def geometry(image: PIL.Image.Image) -> list[list[Panel]]:
    warps = [
        Panel(fov.RWarp(point, sampling)(image), f"RWarp, {sampling}", point)
        for point in (demo.PATCH, demo.SHUTTLE)
        for sampling in ("bilinear", "published")
    ]
    return [[Panel(image, "Input"), *warps], demo.other_panels(image)]


def warps(image: PIL.Image.Image) -> list[list[Panel]]:
    side, face = demo.SIDE, torch.tensor(demo.FACE)
    large = fov.LogPolar(side), fov.CorticalWarp(side)
    first = [Panel(warp.at(image, face), type(warp).__name__) for warp in large]
    small = fov.CorticalWarp(64)
    view = small.at(image, face)
    first.append(Panel(view.resize((side, side), PIL.Image.Resampling.NEAREST), "CorticalWarp(64)"))
    first.append(Panel(small.unwarp(view, face, (side, side)), "The same, unwarped", demo.FACE))

    # Checks of 2 pixels on a large image, with the photograph in the middle.
    squares = torch.arange(4 * side) // 2
    canvas = v2.functional.to_pil_image(((squares[:, None] + squares) % 2).float()).convert("RGB")
    canvas.paste(image, (3 * side // 2, 3 * side // 2))
    second = [Panel(canvas.crop((side, side, 2 * side, 2 * side)), "Part of a larger input")]
    for kind in (fov.LogPolar, fov.CorticalWarp):
        plain = kind(side, "center", antialias=False)(canvas)
        second += [
            Panel(kind(side, "center")(canvas), kind.__name__),
            Panel(plain, "antialias=False"),
        ]
    return [[Panel(image, "Input", demo.FACE), *first], second]


def controls(image: PIL.Image.Image) -> list[list[Panel]]:
    plain = fov.GaussianNoise(), fov.UniformBlur(), fov.Grey()
    both = fov.UniformBlur()(fov.GaussianNoise(0.25)(image))
    first = [Panel(transform(image), type(transform).__name__) for transform in plain]
    views = [Panel(view, f"AffineViews {n}") for n, view in enumerate(fov.AffineViews()(image))]
    return [[Panel(image, "Input"), *first, Panel(both, "Noise, then blur")], views]


def scanpath(image: PIL.Image.Image) -> list[PIL.Image.Image]:
    """The command's video, at 10 frames a second, of a made-up recording that drifts and jumps."""
    scale, stops = image.width / demo.SIDE, [demo.FACE, demo.PATCH, (165, 195), demo.SHUTTLE]
    rows = [
        f"{800 * stop + ms},{x * scale + ms / 200},{y * scale}"
        for stop, (x, y) in enumerate(stops)
        for ms in range(0, 800, 10)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        still, gaze, seen = (f"{scratch}/{name}" for name in ("in.png", "gaze.csv", "seen.mp4"))
        image.save(still)
        Path(gaze).write_text("\n".join(["time_ms,x,y", *rows, ""]))
        cli.main(["foveate", still, "-o", seen, "--gaze", gaze, "--mark"])
        with av.open(seen) as video:
            return [frame.to_image() for frame in video.decode(video=0)][::3]


def acuity_curves() -> Figure:
    figure = Figure((10, 3.2), layout="constrained")
    acuity_axes, sigma_axes = figure.subplots(1, 2)
    rings, curves = F.acuity_tables(224), F.acuity_tables(224, quantize=False)
    for pathway, (name, colour) in enumerate([("colour", "tab:orange"), ("grey", "dimgrey")]):
        edges = [0, *rings[pathway][:, 0].tolist()]
        for axes, column in ((acuity_axes, 1), (sigma_axes, 2)):
            axes.plot(curves[pathway][:, column], ":", color=colour, label=f"{name}, smooth")
            steps = rings[pathway][:, column]
            axes.stairs(steps, edges, baseline=None, color=colour, label=f"{name}, published rings")
    for axes, label in ((acuity_axes, "Acuity"), (sigma_axes, "σ of the blur, in pixels")):
        axes.set(xlabel="Distance from the fixation, in pixels, at 224×224", ylabel=label)
    acuity_axes.legend(frameon=False)
    return figure


if __name__ == "__main__":
    demo.draw().save(IMAGES / "demo.png", optimize=True)
    for rows in (rblur_stages, foveation, geometry, warps, controls):
        torch.manual_seed(0)
        sheet = lay_out(rows(demo.photograph()), demo.SIDE)
        sheet.save(IMAGES / f"{rows.__name__}.jpg", quality=90, subsampling=0)
    acuity_curves().savefig(IMAGES / "acuity.png")
    first, *others = scanpath(demo.photograph().resize((336, 336), PIL.Image.Resampling.LANCZOS))
    first.save(
        IMAGES / "scanpath.webp", save_all=True, append_images=others, duration=100, quality=85
    )
