"""Train any model of the R-Blur paper. The same command resumes a job that was stopped.

torchrun --nproc-per-node 4 recipes/train.py --dataset ecoset --method rwarp --data DIR --output DIR
python recipes/train.py --dataset cifar10 --method rblur --data DIR --output DIR
"""

from fovtransforms.cli.train import main

if __name__ == "__main__":
    main(description=__doc__)
