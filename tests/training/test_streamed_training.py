import base64

import pytest
from support.shard_server import ShardServer
from support.training_jobs import assert_same_run, flags, train_apart, train_here

from fovtransforms import datasets, models

LOGIN = "Basic " + base64.b64encode(b"someone:hunter2").decode()


@pytest.fixture
def server(four_colours, tmp_path, monkeypatch):
    pytest.importorskip("webdataset")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    datasets.pack(four_colours, tmp_path / "pack", format="webdataset", workers=0)
    with ShardServer(tmp_path / "pack", login=LOGIN) as server:
        server.secret_url = server.url.replace("://", "://someone:hunter2@") + "/?token=sesame"
        yield server


def test_two_ranks_resume_from_a_server_and_keep_its_credentials_to_themselves(
    server, four_colours, tmp_path
):
    run, often = tmp_path / "run", "--epochs 2 --checkpoint-minutes 0"
    outcomes = train_apart(flags(server.secret_url, run, often), 2, ("killed in a step", 5), 1)
    for output in (run, tmp_path / "unbroken"):
        outcomes += train_apart(flags(server.secret_url, output, often), 2)
    assert [code for code, _ in outcomes[2:]] == [0] * 4, outcomes
    assert "at step 4 of 6" in outcomes[2][1]
    assert_same_run(run, tmp_path / "unbroken")
    trained = datasets.open_samples(four_colours, train=True).fingerprints()
    assert set(models.load(run).trained_on.tolist()) == set(trained.tolist())

    written = [errors.encode() for _, errors in outcomes]
    written += [path.read_bytes() for path in run.iterdir()]
    assert not any(secret in text for text in written for secret in (b"hunter2", b"sesame"))


def test_a_refusal_names_the_server_without_its_credentials(server, tmp_path):
    server.fault = lambda path: 403 if path.endswith(".tar") else None
    with pytest.raises(SystemExit, match="403") as refusal:
        train_here(server.secret_url, tmp_path / "run")
    assert server.url in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
    assert "sesame" not in str(refusal.value)
