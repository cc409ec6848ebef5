"""The commands that apply a transform to files."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from torch import Tensor

from .. import (
    CorticalWarp,
    ForegroundComposite,
    Foveate,
    GlimpseCrop,
    LogPolar,
    PatchShuffle,
    RBlur,
    RWarp,
)
from ..io.images import list_images, read_foreground
from ..transforms._fixating import Fixation
from ..transforms._foveate import AcuityModel
from ..transforms._grabcut import grabcut
from .file_jobs import transform_files
from .file_options import length, make_parser, pair, whole

Words = Sequence[str] | None


def _fixation(options: Namespace) -> Fixation:
    return options.fixations[0] if options.fixations else "center"


def foveate(argv: Words = None) -> int:
    """Blur as acuity falls with the angle from a fixation. Several fixations are merged."""
    parser = make_parser("foveate", foveate.__doc__)
    add = parser.add_argument
    acuities = get_args(AcuityModel)
    add("--acuity", choices=acuities, default=acuities[0], help=f"default: {acuities[0]}")
    add("--strength", type=float, default=1.0, metavar="S", help="multiplies the blur; default: 1")
    add("--scotoma", type=float, metavar="DEGREES", help="lose the field within this radius")
    add("--tunnel", type=float, metavar="DEGREES", help="lose the field beyond this radius")
    geometry = "With none, the blur is plain to see. With one, it is the model's own, and mild."
    group = parser.add_argument_group("geometry", geometry)
    add = group.add_mutually_exclusive_group().add_argument
    add("--pixels-per-degree", type=float, metavar="N", help="at the image's centre")
    add("--field-of-view", type=float, metavar="DEGREES", help="across the image's width")
    add("--screen", type=length, metavar="24in", help="the diagonal of the image as it is shown")
    add = group.add_argument
    add("--distance", type=length, metavar="57cm", help="from the eye to the --screen")
    add("--projection", choices=["pinhole", "equidistant"], help="equidistant is for wide lenses")
    options = parser.parse_args(argv)
    if (options.screen is None) != (options.distance is None):
        parser.error("--screen and --distance go together")
    transform = Foveate(
        _fixation(options),
        options.pixels_per_degree,
        options.acuity,
        options.strength,
        screen_diagonal=options.screen,
        distance=options.distance,
        field_of_view=options.field_of_view,
        projection=options.projection,
        scotoma=options.scotoma,
        tunnel=options.tunnel,
    )
    return transform_files(options, transform)


def rblur(argv: Words = None) -> int:
    """Blur and desaturate away from a fixation."""
    parser = make_parser("rblur", rblur.__doc__)
    add = parser.add_argument
    sharper = "more is sharper; default: 3"
    add("--viewing-distance", type=whole, default=3, metavar="N", help=sharper)
    add("--noise-std", type=float, default=0.0, metavar="S", help="white is 1; default: 0")
    add("--visual-field", type=whole, metavar="PIXELS", help="default: the longer side")
    add("--beta", type=float, default=0.05, help="the blur's strength; default: 0.05")
    add("--smooth", action="store_true", help="without the published rings")
    add("--keep-colour", action="store_true", help="without desaturation")
    options = parser.parse_args(argv)
    transform = RBlur(
        _fixation(options),
        options.viewing_distance,
        options.noise_std,
        visual_field=options.visual_field,
        beta=options.beta,
        quantize=not options.smooth,
        desaturate=not options.keep_colour,
    )
    return transform_files(options, transform)


def rwarp(argv: Words = None) -> int:
    """Magnify a fixation."""
    parser = make_parser("rwarp", rwarp.__doc__)
    ways = "bilinear", "nearest", "published"
    parser.add_argument("--sampling", choices=ways, default="bilinear")
    options = parser.parse_args(argv)
    return transform_files(options, RWarp(_fixation(options), options.sampling))


def glimpse(argv: Words = None) -> int:
    """Crop a window around a fixation, and resize it."""
    parser = make_parser("glimpse", glimpse.__doc__)
    add = parser.add_argument
    add("--size", type=pair, default=96, metavar="N|HxW", help="of the result; default: 96")
    add("--window", type=pair, metavar="N|HxW", help="in the input; default: the size")
    add("--antialias", action="store_true", help="filter a window that shrinks")
    options = parser.parse_args(argv)
    transform = GlimpseCrop(options.size, options.window, _fixation(options), options.antialias)
    return transform_files(options, transform)


def log_polar(argv: Words = None) -> int:
    """Unroll the rings around a fixation: angles run down, and rings across."""
    parser = make_parser("log-polar", log_polar.__doc__)
    return _log_warp(LogPolar, parser, "N|ANGLESxRINGS", "half the diagonal", argv)


def cortical_warp(argv: Words = None) -> int:
    """Make a small, upright view that magnifies a fixation as the visual cortex does."""
    parser = make_parser("cortical-warp", cortical_warp.__doc__)
    return _log_warp(CorticalWarp, parser, "N|HxW", "half the longer side", argv)


def _log_warp(
    kind: type[LogPolar | CorticalWarp], parser: ArgumentParser, size: str, reach: str, argv: Words
) -> int:
    add = parser.add_argument
    add("--size", type=pair, default=224, metavar=size, help="of the result; default: 224")
    add("--radius", type=float, metavar="PIXELS", help=f"how far it sees; default: {reach}")
    add("--fovea", type=float, metavar="PIXELS", help="its radius; default: 1/16 of --radius")
    add("--no-antialias", dest="antialias", action="store_false", help="sample single points")
    options = parser.parse_args(argv)
    shape = options.radius, options.fovea, options.antialias
    return transform_files(options, kind(options.size, _fixation(options), *shape))


def shuffle(argv: Words = None) -> int:
    """Shuffle a grid of patches."""
    parser = make_parser("shuffle", shuffle.__doc__, fixates=False)
    parser.add_argument("--grid", type=pair, default=4, metavar="N|ROWSxCOLUMNS", help="default: 4")
    options = parser.parse_args(argv)
    return transform_files(options, PatchShuffle(options.grid))


class _Composite(ForegroundComposite):
    """With one foreground for every image, or else GrabCut's."""

    def __init__(self, options: Namespace) -> None:
        super().__init__(options.backgrounds, options.parts)
        self.foreground = read_foreground(options.mask) if options.mask else None

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        masks = grabcut(images) if self.foreground is None else self.foreground
        return super().run(images, {**params, "masks": masks})


def composite(argv: Words = None) -> int:
    """Scatter the foreground on a background."""
    parser = make_parser("composite", composite.__doc__, fixates=False)
    add = parser.add_argument
    add("--backgrounds", type=Path, required=True, help="an image, or a folder of them")
    add("--mask", type=Path, help="black or clear off the foreground; default: GrabCut")
    add("--parts", type=whole, default=2, metavar="N", help="pieces a side; default: 2")
    options = parser.parse_args(argv)
    scenery = options.backgrounds
    also_read = [options.mask, *(list_images(scenery) if scenery.is_dir() else [scenery])]
    return transform_files(options, _Composite(options), also_read)
