"""Train a ResNet-50 against PGD at 8/255. The same command resumes a job that was stopped.

torchrun --nproc-per-node 4 recipes/imagenet_adversarial.py --data DIR --output DIR
"""

from fovtransforms.cli.train import main
from fovtransforms.experiments.resnets import METHODS, RESNET_50

if __name__ == "__main__":
    settings = RESNET_50 | METHODS["adversarial"]
    main(description=__doc__, dataset="imagenet", method="plain", epochs=90, **settings)
