"""Train FALcon's dorsal network. The same command resumes a job that was stopped.

torchrun --nproc-per-node 4 recipes/train_falcon.py --data DIR --boxes BOXES --output DIR
"""

from fovtransforms.cli.train_active import falcon_main

if __name__ == "__main__":
    falcon_main(__doc__)
