"""Convert the weights of FALcon's or GFNet's authors into a checkpoint for `models.load`.

python recipes/import_active.py falcon model.pth --output falcon.pt
python recipes/import_active.py gfnet resnet50_patch_size_96_T_5.pth.tar --output gfnet.pt
"""

from pathlib import Path

from fovtransforms import models
from fovtransforms._utils.arguments import make_parser, new_path, plain_errors
from fovtransforms.datasets import imagenet_classes
from fovtransforms.training.active import open_ventral


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("kind", choices=("falcon", "gfnet"))
    add("file", type=Path, help="for ImageNet")
    add("--output", required=True, type=new_path, help="the checkpoint to write")
    add(
        "--ventral", default="resnet50.tv_in1k", help="FALcon's: a run or a timm name (%(default)s)"
    )
    arguments = parser.parse_args()

    with plain_errors():
        if arguments.kind == "falcon":
            model = models.import_falcon(arguments.file, open_ventral(arguments.ventral))
        else:
            model = models.import_gfnet(arguments.file, classes=imagenet_classes())
        models.save(model, arguments.output)
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
