"""Two ranks train and evaluate from a web server that fails now and then."""

import base64
import collections
import os
from functools import partial

import pytest
from support.shard_server import ShardServer
from support.training_jobs import assert_same_run, flags, run_ranks, train_apart, write_images

from fovtransforms.cli import evaluate
from fovtransforms.evaluation import load_results

SECRET = "s3cret"
FAULTS = [None, 503, None, "drop", None, "cut"]


def _evaluate(run, data, output):
    os.dup2(2, 1)  # so that the log has the report too
    options = "--eps 0 --no-check --batch-size 4 --workers 2 --device cpu"
    evaluate.main([str(run), "--data", data, "--output", str(output), *options.split()])


def _rows(result):
    columns = (result.records[name].tolist() for name in ("id", "label", "prediction"))
    return sorted(zip(*columns, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("shard_size", [5, 100], ids=["more shards than workers", "fewer"])
def test_two_ranks_train_resume_and_evaluate(tmp_path, pack_as, monkeypatch, shard_size):
    def now_and_then(path):
        requests[path] += 1
        return FAULTS[requests[path] % len(FAULTS)]

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    images, requests = write_images(tmp_path / "images"), collections.Counter()
    pack = pack_as("webdataset", images, tmp_path / "site/pack", shard_size=shard_size)
    (out := tmp_path / "out").mkdir()
    login = f"Basic {base64.b64encode(f'me:{SECRET}'.encode()).decode()}"
    with ShardServer(pack.parent, login=login) as server:
        data = f"{server.url.replace('//', f'//me:{SECRET}@')}/pack?key={SECRET}"

        def train(name, fault=None):
            more = "--epochs 2 --workers 2 --checkpoint-minutes 0"
            return train_apart(flags(data, out / name, more), 2, fault)

        ends = train("steady")
        server.fault = now_and_then
        assert all(code for code, _ in train("broken", ("killed in a step", 5)))
        ends += train("broken")
        ends += run_ranks(partial(_evaluate, out / "broken", data, out / "far"), out / "far", 2)
    ends += run_ranks(partial(_evaluate, out / "broken", str(images), out / "near"), out / "near")

    assert [code for code, _ in ends] == [0] * 7, "\n".join(log for _, log in ends)
    assert_same_run(out / "broken", out / "steady")
    [far], [near] = load_results(out / "far"), load_results(out / "near")
    assert sorted(far.records["id"].tolist()) == list(range(12))
    assert _rows(far) == _rows(near)
    files = [file for file in out.rglob("*") if file.is_file()]
    assert not [file for file in files if SECRET.encode() in file.read_bytes()]
