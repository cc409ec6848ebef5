"""Train the R-Blur paper's ImageNet model. The same command resumes a job that was stopped.

torchrun --nproc-per-node 4 recipes/imagenet_rblur.py --data DIR --output DIR
"""

from fovtransforms.cli.train import main

if __name__ == "__main__":
    main(description=__doc__, dataset="imagenet", method="rblur")
