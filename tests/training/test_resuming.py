import os
import random
import shutil
import signal
import subprocess
import time

import pytest
import torch
from support.training_jobs import assert_same_run, flags, records, torchrun, train_apart

from fovtransforms import datasets, models

OFTEN = "--checkpoint-minutes 0 --keep-best"


def finish(arguments, ranks=1):
    outcomes = train_apart(arguments, ranks)
    assert [code for code, _ in outcomes] == [0] * ranks, outcomes
    return outcomes[0][1]


@pytest.fixture(scope="module")
def unbroken(four_colours, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken") / "run"
    finish(flags(four_colours, output, "--keep-best"))
    return output


# A job first writes two JSON files. It saves last.pt after steps 1, 2 and 3, and then best.pt.
@pytest.mark.parametrize(
    ("fault", "resumes_at"),
    [
        (("killed after saving", 1), 0),
        (("killed while saving", 3), 0),
        (("killed in a step", 5), 4),
        (("killed in validation", 1), 2),
        (("killed while saving", 5), 2),
        (("killed after saving", 5), 3),
        (("killed while saving", 6), 3),
    ],
    ids=str,
)
def test_a_killed_job_ends_as_an_unbroken_one(four_colours, unbroken, tmp_path, fault, resumes_at):
    arguments = flags(four_colours, tmp_path / "run", OFTEN)
    ((code, _),) = train_apart(arguments, fault=fault)
    assert code == -signal.SIGKILL
    assert f"at step {resumes_at} of 9" in finish(arguments)
    assert_same_run(tmp_path / "run", unbroken)
    assert len(list((tmp_path / "run").glob("*.pt"))) == 2


def test_a_best_checkpoint_that_was_never_written_is_made_good(four_colours, tmp_path):
    arguments = flags(four_colours, tmp_path / "run", "--epochs 1 --keep-best")
    train_apart(arguments, fault=("killed while saving", 4))
    assert not (tmp_path / "run" / "best.pt").exists()
    finish(arguments)
    best, last = (models.load(tmp_path / "run" / name) for name in ("best.pt", "last.pt"))
    torch.testing.assert_close(best.state_dict(), last.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("ranks", "packed", "more"),
    [
        (2, True, "--workers 1"),
        (2, False, "--method adversarial --accumulate 2"),  # its attack reads running statistics
        (3, False, "--method rwarp"),
    ],
)
def test_a_dead_rank_stops_the_others_and_the_job_resumes(
    four_colours, tmp_path, ranks, packed, more
):
    data = four_colours
    if packed:
        pytest.importorskip("webdataset")
        data = tmp_path / "shards"
        datasets.pack(four_colours, data, format="webdataset", workers=0)
    finish(flags(data, tmp_path / "unbroken", f"{more} --keep-best"), ranks)

    arguments = flags(data, tmp_path / "run", f"{more} {OFTEN}")
    (code, errors), (killed, _), *_ = train_apart(arguments, ranks, ("killed in a step", 5), 1)
    assert (code, killed) == (1, -signal.SIGKILL)
    assert "Rank 0 lost contact with another rank" in errors
    assert "Resuming" in finish(arguments, ranks)
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_nan_on_one_rank_stops_all_and_fewer_ranks_can_resume(four_colours, tmp_path):
    arguments = flags(four_colours, tmp_path / "run")
    for code, errors in train_apart(arguments, 2, ("nan loss", 5), faulty_rank=1):
        assert code == 1
        assert "The loss became nan by step 5" in errors
    assert "at step 3 of 9" in finish(arguments)
    for code, errors in train_apart([*arguments, "--seed", "1"], 2):
        assert code == 1
        assert "seed was 0 and is now 1" in errors


@pytest.mark.parametrize(
    ("part", "message"),
    [("train", "training_images was 40 and"), ("val", "validation_images was 12 and")],
)
def test_a_machine_that_lacks_some_data_stops_all(four_colours, tmp_path, part, message):
    for rank in range(2):
        shutil.copytree(four_colours, tmp_path / f"copy{rank}")
    (tmp_path / "copy1" / part / "n01440764/0.JPEG").unlink()
    for code, errors in train_apart(flags(tmp_path / "copy{rank}", tmp_path / "run"), 2):
        assert code == 1
        assert "From rank 0 to rank 1" in errors
        assert message in errors
    assert not (tmp_path / "run").exists()


def test_two_ranks_take_the_steps_of_one(four_colours, tmp_path):
    # No noise, no draws for each rank and no batch statistics, so only rounding differs.
    same = "--method plain --backbone mixer-1-16 --augmentation none"
    finish(flags(four_colours, tmp_path / "one", same))
    finish(flags(four_colours, tmp_path / "two", f"{same} --accumulate 2"), ranks=2)
    for event in ("train", "validation"):
        one, two = ([r["loss"] for r in records(tmp_path / n, event)] for n in ("one", "two"))
        assert two == pytest.approx(one, rel=1e-4)


@pytest.mark.slow
def test_torchrun_killed_at_random_moments_ends_as_an_unbroken_job(four_colours, tmp_path):
    def start(name):
        arguments = flags(four_colours, tmp_path / name, f"--epochs 60 --workers 1 {OFTEN}")
        return subprocess.Popen(torchrun("train.py", arguments), stderr=subprocess.DEVNULL)

    def saved_at():
        path = tmp_path / "run" / "last.pt"
        return path.exists() and path.stat().st_mtime_ns

    assert start("unbroken").wait() == 0
    for delay in random.Random(0).sample(range(300), 4):
        before, job = saved_at(), start("run")
        while saved_at() == before and job.poll() is None:
            time.sleep(0.01)
        time.sleep(delay / 1000)
        os.kill(job.pid, signal.SIGKILL)  # the launcher alone: its workers must follow
        assert job.wait() == -signal.SIGKILL
        time.sleep(1)
    assert start("run").wait() == 0
    assert len(records(tmp_path / "run", "start")) == 5
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
