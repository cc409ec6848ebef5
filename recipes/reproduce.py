"""Rebuild tables and figures of the two papers, beside their published numbers.

It trains what is missing and reuses what is done, so the same command resumes a job.

python recipes/reproduce.py table1 --output paper --plan
torchrun --nproc-per-node 4 recipes/reproduce.py figure5 --only cifar10 --cifar10 DIR --output paper
python recipes/reproduce.py active-figure11 --imagenet-a DIR --without rvt --output paper --plan
"""

from fovtransforms.cli.reproduce import main

if __name__ == "__main__":
    main(__doc__)
