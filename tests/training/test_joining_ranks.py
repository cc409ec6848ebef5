import multiprocessing
import os
import time
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist

from fovtransforms._utils.distributed import gather
from fovtransforms.training import TrainingError, join_ranks


@pytest.fixture
def current_gpu(monkeypatch):
    """Pretend that there are four GPUs. The list's last entry is the current one."""
    current = [1]

    @contextmanager
    def device(chosen):
        current.append(chosen.index)
        yield
        current.pop()

    monkeypatch.delenv("LOCAL_RANK", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "device", device)
    return current


@pytest.mark.parametrize(
    ("asked", "local_rank", "given"),
    [
        ("auto", None, "cuda:1"),
        ("cuda:3", None, "cuda:3"),
        ("cuda", "2", "cuda:2"),
        (torch.device("cpu"), "2", "cpu"),
        ("meta", None, "meta"),
    ],
)
def test_a_rank_gets_the_device_that_it_names(current_gpu, monkeypatch, asked, local_rank, given):
    if local_rank:
        monkeypatch.setenv("LOCAL_RANK", local_rank)
    with join_ranks(asked) as device:
        assert device == torch.device(given)
        assert device.type != "cuda" or current_gpu[-1] == device.index
    assert current_gpu == [1]


@pytest.mark.usefixtures("current_gpu")
@pytest.mark.parametrize("name", ["cuda:4", "xpu", "gpu"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(TrainingError, match=name), join_ranks(name):
        pass


def join_three_times(rank, port):
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    os.environ.update(address, RANK=str(rank), WORLD_SIZE="2", TORCHELASTIC_USE_AGENT_STORE="True")
    for call in range(3):
        time.sleep(0.2 * (call % 2 == rank))
        with join_ranks("cpu"):
            assert gather((call, rank)) == [(call, 0), (call, 1)]


def test_late_ranks_join_again_through_a_store_that_outlives_them():
    """As under torchrun, whose store keeps the addresses of earlier groups and of dead ranks."""
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fovtransforms.cli.train", "torch._dynamo"])
    for _restart in range(2):
        ranks = [context.Process(target=join_three_times, args=(r, store.port)) for r in (0, 1)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(120)
            rank.kill()
        assert [rank.exitcode for rank in ranks] == [0, 0]
