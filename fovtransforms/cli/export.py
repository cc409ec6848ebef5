"""Write a model as ONNX, a torch.export program, TorchScript, or a folder of safetensors.

    fovtransforms export run -o model.onnx
    fovtransforms export run -o shared

A file takes float32 [B, 3, size, size] in [0, 1], gives logits, and runs without fovtransforms.
"""

from collections.abc import Sequence

from .. import models
from .._utils.arguments import make_parser
from .._utils.user_modules import add_import_flag
from ..models.fixations import POLICIES


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__, prog="fovtransforms export")
    add = parser.add_argument
    add("model", help="a run folder, a checkpoint, timm's name for weights, or ARCHITECTURE=FILE")
    add("-o", "--output", required=True, help="a .onnx, .pt2 or .ts file, or a folder")
    add("--fixations", choices=POLICIES, help="where to look; center takes one view, not five")
    add("--native", action="store_true", help="a faster .pt2 or .ts file that needs fovtransforms")
    add("--overwrite", action="store_true", help="replace an earlier export")
    add_import_flag(parser)
    options = parser.parse_args(argv)

    model = models.open_model(options.model)
    if options.fixations:
        if not isinstance(model, models.Classifier) or not model.foveated:
            raise ValueError("--fixations cannot act: this model's front end takes none")
        model.set_views(fixations=options.fixations)
    difference = models.export(
        model, options.output, native=options.native, overwrite=options.overwrite
    )
    checked = (
        "" if difference is None else f", whose logits are within {difference:.1e} of the model's"
    )
    print(f"Wrote {options.output}{checked}")
