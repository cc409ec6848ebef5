"""Train a ResNet-50 with CutMix. The same command resumes a job that was stopped.

torchrun --nproc-per-node 4 recipes/imagenet_cutmix.py --data DIR --output DIR
"""

from fovtransforms.cli.train import main
from fovtransforms.experiments.resnets import METHODS, RESNET_50

if __name__ == "__main__":
    settings = RESNET_50 | METHODS["cutmix"]
    main(description=__doc__, dataset="imagenet", method="plain", epochs=300, **settings)
