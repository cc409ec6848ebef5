import base64
import collections
import gzip
import io
import itertools
import pickle
import shutil
import tarfile
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
from support.batches import assert_same, ids_of
from support.shard_server import ShardServer

from fovtransforms.datasets import DataError, load_splits, make_loader, open_samples
from fovtransforms.datasets.formats.packed import Index
from fovtransforms.datasets.loading import downloads, streaming
from fovtransforms.datasets.loading.urls import public

webdataset = pytest.importorskip("webdataset")
COUNT = 37
PATTERN = "train-{0..4}.tar"


@pytest.fixture(autouse=True)
def _small_and_quick(monkeypatch, tmp_path):
    monkeypatch.setattr(downloads, "WAITS", (0,) * len(downloads.WAITS))
    monkeypatch.setattr(downloads, "_CHUNK", 1024)
    monkeypatch.setattr(downloads, "_WORTH_A_REQUEST", 8192)
    monkeypatch.setattr(streaming, "WINDOW_SAMPLES", 8)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def originals(tmp_path_factory, animals, pack_as):
    """`animals` as two packs of ours, and as five shards that webdataset wrote."""
    root = tmp_path_factory.mktemp("site")
    pack_as("webdataset", animals, root / "one", shard_size=COUNT)
    pack_as("webdataset", animals, root / "pack/train", shard_size=8)
    shutil.copytree(root / "one", root / "pack/val")
    files = sorted(animals.glob("*/*.jpg"))
    classes = sorted({file.parent.name for file in files})
    (root / "other").mkdir()
    (root / "other/classes.txt").write_text("\n".join(classes))
    with webdataset.ShardWriter(f"{root}/other/train-%d.tar", maxcount=8, verbose=0) as writer:
        for id, file in enumerate(files):
            label = classes.index(file.parent.name)
            writer.write({"__key__": f"{id:03d}", "jpg": file.read_bytes(), "cls": label})
    return root


@pytest.fixture
def server(originals, tmp_path):
    with ShardServer(shutil.copytree(originals, tmp_path / "site")) as server:
        yield server


def loader(source, **options):
    defaults = {"batch_size": 4, "train": False, "size": 16, "workers": 0, "fields": ["id"]}
    return make_loader(source, **defaults | options)


def by_id(batches):
    images, labels, ids = map(torch.cat, zip(*batches, strict=True))
    return [column[ids.argsort()] for column in (images, labels, ids)]


@pytest.mark.parametrize(
    "source",
    [
        "{url}/pack",
        "{url}/one/?signature=1",
        "{url}/pack/train/shard-{{000000..000004}}.tar",
        "{url}/other/train-{{0..2}}.tar::{url}/other/train-{{3,4}}.tar",
        "pipe:cat {folder}/one/shard-000000.tar",
        "pipe:cat '{folder}/other/train-{{0..4}}.tar' | cat",
        "file://{folder}/pack",
        "file://{folder}/other/train-*.tar",
    ],
)
def test_every_address_gives_the_folders_samples(server, animals, source):
    samples = open_samples(source.format(url=server.url, folder=server.folder))
    expected = open_samples(animals)
    assert samples.classes == expected.classes
    assert_same(by_id(loader(samples)), by_id(loader(expected)))
    assert ids_of(loader(samples)) == samples.ids[streaming.stored_order(samples)].tolist()
    assert np.array_equal(samples.digests(), expected.digests())
    assert np.array_equal(samples.fingerprints(), expected.fingerprints())
    assert_same(loader(pickle.loads(pickle.dumps(samples))), loader(samples))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_command_that_prints_error_pages_names_no_classes(server):
    source = f"pipe:curl -s {server.url}/other/{PATTERN} || true"
    assert open_samples(source).classes == ["cat", "dog", "eel"]
    (server.folder / "other/classes.txt").unlink()
    assert open_samples(source).classes == ["0", "1", "2"]
    assert not open_samples(f"pipe:cat {server.folder}/other/{PATTERN} || echo No").store.named


def test_parts_of_streams(server, animals):
    other = server.folder / "other"
    for number in range(2):
        packed = gzip.compress((other / f"train-{number}.tar").read_bytes())
        (other / f"val-{number}.tar.gz").write_bytes(packed)
    data = load_splits("folder", f"{server.url}/other/{{{PATTERN},val-{{0..1}}.tar.gz}}")
    assert (len(data.train), len(data.validation), data.validation.part) == (COUNT, 16, "val")
    assert_same(loader(data.validation), loader(open_samples(animals).select(slice(16))))

    (other / "test").mkdir()  # as clip-benchmark lays its shards out
    (other / "train-0.tar").rename(other / "test/0.tar")
    (other / "test/nshards.txt").write_text("1\n")
    (other / "classes.txt").rename(other / "classnames.txt")
    samples = open_samples(f"{server.url}/other")
    assert (len(samples), samples.part, samples.classes) == (8, "test", ["cat", "dog", "eel"])

    streamed, local = load_splits("folder", f"{server.url}/one"), load_splits("folder", animals)
    assert streamed.validation.ids.tolist() == local.validation.ids.tolist() != []


def test_a_pack_without_names_or_digests_is_surveyed_once(server, animals):
    file = server.folder / "one/index.npz"
    index = Index.load(io.BytesIO(file.read_bytes()), file)
    index.names = index.digests = index.fingerprints = None
    index.save(file)
    samples, expected = open_samples(f"{server.url}/one"), open_samples(animals)
    assert np.array_equal(samples.digests(), expected.digests())
    server.requests.clear()
    assert [*map(samples.name, samples.ids)] == [*map(expected.name, expected.ids)]
    assert not server.requests


@pytest.mark.parametrize("place", ["one", "pack/train"])
@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 4), (2, 8), (3, 7), (40, 40)])
def test_ranks_share_the_samples(server, as_rank, place, ranks, batch_size):
    samples = open_samples(f"{server.url}/{place}")
    scored, trained = [], []
    for rank in range(ranks):
        as_rank(rank, ranks)
        batches = loader(samples, batch_size=batch_size)
        steps = list(batches)
        assert len(steps) == len(batches)
        scored += ids_of(steps)
        if ranks <= COUNT:
            steps = list(loader(samples, batch_size=batch_size, train=True))
            assert len(steps) == COUNT // batch_size
            trained += ids_of(steps)
    assert sorted(scored) == list(range(COUNT))
    assert len(set(trained)) == len(trained) == COUNT // batch_size * batch_size


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("ranges", [True, False])
def test_training_resumes_at_any_step_with_any_workers(server, ranges):
    server.ranges = ranges
    batches = loader(f"{server.url}/pack", train=True)
    epochs = [list(batches) for _ in range(4)]
    assert len({tuple(ids_of(epoch)) for epoch in epochs}) == 4
    assert set(ids_of(itertools.chain(*epochs))) == set(range(COUNT))
    resumed = loader(f"{server.url}/pack", train=True, workers=3)
    for step in range(len(batches) + 1):
        server.requests.clear()
        resumed.set_epoch(2, step)
        assert_same(resumed, epochs[2][step:])
    assert not server.requests


def test_streams_get_the_same_augmentation_and_annotations(tmp_path, write_classes, pack_as):
    write_classes(tmp_path / "in", {"a": 1})
    (tmp_path / "in/annotations.json").write_text('{"a/000.jpg": {"boxes": [[2, 3, 11, 9]]}}')
    pack = pack_as("webdataset", tmp_path / "in", tmp_path / "out")
    streamed, local = (loader(x, train=True, fields=["boxes"]) for x in (f"file://{pack}", pack))
    for _ in range(5):
        assert_same(streamed, local)


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("fault", [503, 429, "drop", "cut", "silent cut", "garble"])
def test_passing_faults_lose_and_repeat_nothing(server, animals, fault, ranges):
    def twice_for_each_shard(path):
        seen[path] += 1
        return fault if path.endswith(".tar") and seen[path] in failing else None

    server.ranges, server.fault = ranges, twice_for_each_shard
    for place in (f"other/{PATTERN}", "pack/val"):
        seen, failing = collections.Counter(), (2, 3) if fault != "garble" else (2,)
        samples = open_samples(f"{server.url}/{place}")
        seen, failing = collections.Counter(), (1, 2) if fault != "garble" else (1,)
        assert_same(by_id(loader(samples)), by_id(loader(animals)))
        assert min(seen.values()) > 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [(503, "11 tries: HTTP 503"), (404, "HTTP 404"), ("drop", "closed"), ("cut", "cut short")],
)
@pytest.mark.parametrize("train", [True, False])
def test_lasting_faults_are_named(server, fault, message, train):
    batches, threads = loader(f"{server.url}/pack/train", train=train), threading.active_count()
    server.ranges, server.fault = False, lambda path: fault if "0001" in path else None
    with pytest.raises(DataError, match=f"shard-000001.tar.*{message}"):
        list(batches)
    assert not [x for x in threading.enumerate()[threads:] if "Executor" in x.name]


def test_shards_that_are_cut_missing_or_changed_are_named(server):
    source, shard = f"{server.url}/other/{PATTERN}", server.folder / "other/train-1.tar"
    samples = open_samples(source)
    with tarfile.open(shard) as tar:
        image, later = tar.getmember("008.jpg"), tar.getmember("012.cls")
    whole = shard.read_bytes()
    shard.write_bytes(whole[: image.offset_data] + b"x" + whole[image.offset_data + 1 :])
    with pytest.raises(DataError, match=r"train-1\.tar has changed"):
        list(loader(samples))
    assert np.flatnonzero(open_samples(source).digests() != samples.digests()).tolist() == [8]
    shard.write_bytes(whole[: later.offset])
    for read in (lambda: list(loader(samples)), lambda: open_samples(source)):
        with pytest.raises(DataError, match=r"train-1\.tar.*cut"):
            read()
    shard.unlink()
    with pytest.raises(DataError, match=r"train-1\.tar.*404"):
        open_samples(source)
    (server.folder / "one/index.npz").unlink()
    with pytest.raises(DataError, match=r"index\.npz"):
        open_samples(f"{server.url}/one/shard-000000.tar")


def test_a_damaged_image_of_a_pack_is_a_bad_image(server):
    samples, shard = open_samples(f"{server.url}/one"), server.folder / "one/shard-000000.tar"
    with shard.open("r+b") as file:
        file.seek(samples.store.rows["image"][5, 0] + 99)
        file.write(b"damage")
    with pytest.warns(UserWarning, match="checksum"):
        assert len(ids_of(loader(samples, train=True, batch_size=COUNT))) == COUNT
    with pytest.raises(DataError, match="checksum"):
        list(loader(samples))


def test_a_pack_of_version_1_streams():
    pack = Path(__file__).with_name("stored") / "version-1-shards"
    samples = open_samples(f"pipe:cat '{pack}/shard-000000.tar'")
    assert not samples.store.cropped
    assert_same(by_id(loader(samples, size=8)), by_id(loader(pack, size=8)))


def test_a_listing_is_remembered(server):
    open_samples(f"{server.url}/other/{PATTERN}")
    server.requests.clear()
    assert len(open_samples(f"{server.url}/other/{PATTERN}")) == COUNT
    assert sum(path.endswith(".tar") for path, _ in server.requests) == 5  # to see their versions


def test_the_cache_spares_the_server_and_keeps_to_its_limit(server, animals, monkeypatch, tmp_path):
    def copies():
        return sorted((tmp_path / "cache/fovtransforms/shards").iterdir())

    expected, samples = by_id(loader(animals)), open_samples(f"{server.url}/pack/train")
    monkeypatch.setenv("FOVTRANSFORMS_SHARD_CACHE_GB", "0.0001")
    assert len(ids_of(loader(samples, train=True))) == 36
    assert_same(by_id(loader(samples)), expected)
    assert 0 < len(copies()) < 5
    assert sum(file.stat().st_size for file in copies()) <= 100_000

    monkeypatch.setenv("FOVTRANSFORMS_SHARD_CACHE_GB", "1")
    list(loader(samples))
    copies()[0].write_bytes(bytes(copies()[0].stat().st_size))
    assert_same(by_id(loader(samples)), expected)
    server.fault = lambda path: 404
    assert_same(by_id(loader(samples)), expected)
    monkeypatch.setenv("FOVTRANSFORMS_SHARD_CACHE_GB", "20 gigs")
    with pytest.raises(ValueError, match="a number of gigabytes"):
        loader(samples)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("https://me:s3cret@h:8/a/{0..3}.tar?key=s3cret", "https://h:8/a/{0..3}.tar"),
        ("https://me:s3/c#ret@h/a.tar::http://s3cret@h/b.tar", "https://h/a.tar::http://h/b.tar"),
        ("https://h/set@v1/a.tar?key=s3@cret", "https://h/set@v1/a.tar"),
        ("pipe:KEY=s3cret curl -u me:s3cret 'https://h/a.tar?k=s3cret'", "pipe:https://h/a.tar"),
        ("pipe:curl me:s3cret@h/a.tar", "pipe:h/a.tar"),
        ("pipe:curl --url=https://me:s3cret@h/a.tar", "pipe:--url=https://h/a.tar"),
        ("pipe:rclone cat :s3,id=1,secret=s3/cret:set/{a,b}.tar", "pipe::s3:set/{a,b}.tar"),
        ("pipe:ssh me@h cat /set@v1/split=a/{a,b}.tar", "pipe:/set@v1/split=a/{a,b}.tar"),
        ("pipe:fetch --token s3cret 7", "pipe:..."),
        ("data/what?.tar", "data/what?.tar"),
    ],
)
def test_public_names(source, expected):
    assert public(source) == expected


def test_credentials_are_used_and_never_shown(server, tmp_path):
    server.login = f"Basic {base64.b64encode(b'me:s3cret/').decode()}"
    root = server.url.replace("//", "//me:s3cret%2F@")
    samples = open_samples(f"{root}/other/{PATTERN}?key=s3cret")
    shown = [repr(samples), str(samples.store.path), samples.store.locate(0)]
    assert shown[1] == f"{server.url}/other"
    assert len(ids_of(loader(samples))) == COUNT
    server.fault = lambda path: 503 if "train-3" in path else None
    for source in [
        f"{root}/other/{PATTERN}?key=s3cret",
        f"{root}/nothing?key=s3cret",
        f"{root.replace('%2F', '/')}/pack",
        f"{root.replace('%2F', '')}/pack",
        f"{root}/other/train-{{0..4.tar",
        f"{root.replace('http', 'ftp')}/a.tar",
        f"pipe:false --key s3cret {root}/a.tar",
    ]:
        with pytest.raises(DataError) as caught:
            open_samples(source)
        shown += traceback.format_exception(caught.value)
    shown += [file.read_text("latin-1") for file in (tmp_path / "cache").rglob("*.npz")]
    assert not [text for text in shown if "s3cret" in text]


def test_names_in_an_index_are_never_run(server, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    file = server.folder / "pack/train/index.npz"
    index = Index.load(io.BytesIO(file.read_bytes()), file)
    index.sizes = dict(zip(["pipe:touch ran;.tar", *[*index.sizes][1:]], [0] * 5, strict=True))
    index.save(file)
    assert len(ids_of(loader(f"pipe:cat {file.parent}/shard-00000{{1..3}}.tar"))) == 24
    with pytest.raises(DataError, match="404"):
        list(loader(f"{server.url}/pack/train"))
    assert not (tmp_path / "ran").exists()


def test_names_on_a_disk_are_never_run(originals, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    shutil.copy(originals / "other/train-0.tar", "pipe:touch ran;.tar")
    assert len(ids_of(loader("file://."))) == 8
    assert not (tmp_path / "ran").exists()


def test_shards_in_the_order_of_their_classes_draw_a_warning(server):
    samples = open_samples(f"{server.url}/other/{PATTERN}").select(np.arange(COUNT).repeat(9))
    with pytest.warns(UserWarning, match="class by class"):
        loader(samples, train=True)
