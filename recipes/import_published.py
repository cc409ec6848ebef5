"""Convert one of the R-Blur authors' state dicts into a checkpoint for `models.load`.

python recipes/import_published.py THEIRS.ckpt --dataset imagenet --method rblur --output ours.pt
"""

from pathlib import Path

from fovtransforms import models
from fovtransforms._utils.arguments import given_arguments, make_parser, new_path, plain_errors
from fovtransforms.cli import training_flags
from fovtransforms.datasets import imagenet_classes, load_splits
from fovtransforms.training import paper_settings


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("file", type=Path, help="a state dict or a Lightning checkpoint")
    parser.add_argument("--output", required=True, type=new_path, help="the checkpoint to write")
    parser.add_argument("--data", help="the data set, for class names; not for imagenet")
    training_flags.add_model_arguments(parser)
    arguments = given_arguments(parser)
    file, output, data = (arguments.pop(name, None) for name in ("file", "output", "data"))
    if data is None and arguments["dataset"] != "imagenet":
        parser.error("--data is needed, since the authors' files do not name their classes")

    with plain_errors():
        classes = load_splits(arguments["dataset"], data).classes if data else imagenet_classes()
        config = paper_settings(classes=classes, **arguments).model
        models.save(models.import_published(file, config), output)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
