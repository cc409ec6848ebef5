"""Measure a model's robustness. The same command resumes a job that was stopped.

torchrun --nproc-per-node 4 recipes/evaluate.py runs/rblur --data DIR --output DIR --eps 1/255
python recipes/evaluate.py resnet50.tv_in1k --data DIR --output DIR --images 500 --corruptions
python recipes/evaluate.py runs/falcon --surrogate resnet34.tv_in1k --data DIR --output DIR
"""

from fovtransforms.cli.evaluate import main

if __name__ == "__main__":
    main(__doc__)
