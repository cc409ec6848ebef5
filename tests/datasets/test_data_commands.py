import shutil

import pytest

from fovtransforms.cli.commands import main
from fovtransforms.datasets import check, open_samples


def test_check_lists_every_fault(tmp_path, write_classes, capsys):
    write_classes(tmp_path / "train", {"a": 40, "b": 2})
    write_classes(tmp_path / "val", {"a": 1}, side=30)
    assert main(["check", str(tmp_path), "--workers", "0"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "train: 42 images, 2 classes, 2 to 40 in each",
        "val: 1 images, 1 classes, 1 in each",
        "No faults.",
    ]

    (tmp_path / "train/a/001.jpg").write_bytes(b"")
    (tmp_path / "train/a/\x1b[2J.jpg").symlink_to("gone")
    (tmp_path / "train/b/scan.dcm").touch()
    (tmp_path / "train/c").mkdir()
    (tmp_path / "test").mkdir()
    (tmp_path / "val/z").mkdir()
    shutil.copy(tmp_path / "train/b/000.jpg", tmp_path / "val/z/twin.jpg")
    assert main(["check", str(tmp_path), "--workers", "1"]) == 1
    said = capsys.readouterr().out.replace(str(tmp_path), "")
    for line in (
        "fault: Cannot read /train/a/001.jpg",
        r"fault: Cannot read /train/a/\x1b[2J.jpg",
        "fault: /train/c holds no images",
        "fault: /test is empty",
        "fault: /val has classes with no training image: ['z']",
        "note: /train has .dcm files, which are ignored: 1",
        "note: /val/z/twin.jpg is also a training image: /train/b/000.jpg",
        "Faults: 5",
    ):
        assert line in said


def test_one_class_is_a_fault(tmp_path, write_classes):
    [fault] = check(write_classes(tmp_path, {"images": 2}), workers=0, progress=False).faults
    assert "one class, 'images'" in fault


def test_pack_takes_a_table(animals, tmp_path, capsys):
    pytest.importorskip("webdataset")
    rows = (f"{file},{file.parent.name}\n" for file in animals.glob("*/*"))
    (tmp_path / "all.csv").write_text("".join(rows))
    command = ["pack", str(tmp_path / "all.csv"), str(tmp_path / "packed"), "--workers", "0"]
    assert main(command) == 0
    packed, folder = open_samples(tmp_path / "packed"), open_samples(animals)
    assert packed.digests().tolist() == folder.digests().tolist()
    assert main(command) == 2
    assert "packed exists" in capsys.readouterr().err


def test_check_reads_a_stream(animals, tmp_path, pack_as):
    shard = pack_as("webdataset", animals, tmp_path / "pack") / "shard-000000.tar"
    data = bytearray(shard.read_bytes())
    data[data.index((animals / "dog/002.jpg").read_bytes()) + 200] ^= 1
    shard.write_bytes(data)
    [fault] = check(f"file://{shard.parent}", progress=False).faults
    assert "dog/002.jpg" in fault
