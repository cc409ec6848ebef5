"""Collect the snapshots that LGV attacks. The same command resumes a job that was stopped.

torchrun --nproc-per-node 4 recipes/collect_lgv.py --data /data/imagenet --output runs/lgv
"""

from pathlib import Path

from fovtransforms._utils.arguments import make_parser, number
from fovtransforms.attacks.snapshots import PUBLISHED_BACKBONE
from fovtransforms.cli import training_flags
from fovtransforms.datasets import AUGMENTATIONS, DATASETS
from fovtransforms.training.snapshots import LGVSettings, collect_lgv


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--data", required=True, help="as published, packed or streamed")
    parser.add_argument("--output", required=True, type=Path, help="the run folder")
    parser.add_argument(
        "--classifier", default=PUBLISHED_BACKBONE, help="a run folder or a timm name (%(default)s)"
    )
    add = parser.add_argument_group("training (by default, the authors')").add_argument
    add("--dataset", choices=DATASETS, help="whose splits to use")
    add("--epochs", type=int)
    add("--per-epoch", type=int, help="snapshots in each epoch")
    add("--batch-size", type=int, help="over all ranks")
    add("--lr", type=number, help="the constant learning rate")
    add("--weight-decay", type=number)
    add("--augmentation", choices=AUGMENTATIONS)
    add("--seed", type=int)
    training_flags.run_job(collect_lgv, LGVSettings, parser, inputs=["classifier"])


if __name__ == "__main__":
    main()
