import os
import signal
import struct
import subprocess
import sys
import threading
import time
import zlib
from functools import partial

import numpy as np
import PIL.Image
import pytest
import torch

import fovtransforms as fov
from fovtransforms import core, demo
from fovtransforms import functional as F
from fovtransforms.cli import file_commands, file_jobs, main

PHOTO = demo.photograph().resize((60, 44))


def run(*arguments):
    return main([str(argument) for argument in arguments])


def distance(path, image):
    with PIL.Image.open(path) as saved:
        assert (saved.size, saved.mode) == (image.size, image.mode)
        return np.abs(np.asarray(saved, float) - np.asarray(image, float)).mean()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "in").mkdir()
    PHOTO.save(tmp_path / "in" / "photo.png")
    return tmp_path / "in" / "photo.png"


@pytest.mark.parametrize(
    ("words", "transform"),
    [
        ("foveate", fov.Foveate("center")),
        (
            "foveate --fixation 9,7 --screen 24in --distance 570mm --acuity watson --strength 90",
            fov.Foveate((9, 7), None, "watson", 90, screen_diagonal=60.96, distance=57),
        ),
        (
            "foveate --field-of-view 100 --projection equidistant --tunnel 20 --scotoma 5",
            fov.Foveate(
                "center", field_of_view=100, projection="equidistant", tunnel=20, scotoma=5
            ),
        ),
        ("rblur", fov.RBlur("center", 3, 0)),
        (
            "rblur --fixation 5,7.5 --viewing-distance 1 --noise-std 0.1",
            fov.RBlur((5, 7.5), 1, 0.1),
        ),
        (
            "rblur --smooth --keep-colour",
            fov.RBlur("center", 3, 0, quantize=False, desaturate=False),
        ),
        ("rwarp --fixation=-2,9 --sampling published", fov.RWarp((-2, 9), "published")),
        ("glimpse --size 8x10 --window 20", fov.GlimpseCrop((8, 10), 20, "center")),
        ("glimpse --size 8 --window 30 --antialias", fov.GlimpseCrop(8, 30, "center", True)),
        ("log-polar --size 16x12 --fixation 9,7", fov.LogPolar((16, 12), (9, 7))),
        (
            "cortical-warp --radius 20 --fovea 3 --no-antialias",
            fov.CorticalWarp(224, "center", 20, 3, False),
        ),
        ("shuffle --grid 2x3", fov.PatchShuffle((2, 3))),
    ],
)
def test_commands_equal_their_transforms(photo, tmp_path, words, transform):
    assert run(*words.split(), photo, "-o", tmp_path / "out.png") == 0
    torch.manual_seed(0)
    assert distance(tmp_path / "out.png", transform(PHOTO)) == 0


def test_composite_takes_a_mask_or_grabcut(photo, tmp_path):
    PIL.Image.new("RGB", (5, 5), "blue").save(tmp_path / "sky.png")
    scene = PHOTO.point(lambda level: level // 8)
    scene.paste("yellow", (20, 12, 40, 30))
    scene.save(photo)
    mask, cut_out = PIL.Image.new("L", PHOTO.size), PHOTO.copy()
    mask.paste(255, (10, 10, 20, 18))
    cut_out.putalpha(mask)
    masks = {
        "labels.png": mask.point(lambda level: level // 255),
        "lossy.webp": mask,
        "cut.png": cut_out,
        "palette.png": mask.convert("RGB").quantize(2),
    }
    for name, image in masks.items():
        image.save(tmp_path / name)
    command = "composite", photo, "-o", tmp_path / "out.png", "--backgrounds", tmp_path / "sky.png"
    shown = []
    for more in (*(["--mask", tmp_path / name] for name in masks), []):
        assert run(*command, *more) == 0
        with PIL.Image.open(tmp_path / "out.png") as result:
            shown.append((np.asarray(result) != (0, 0, 255)).any(-1).sum())
    assert shown == [10 * 8] * 4 + [20 * 18]
    assert run(*command[:3], tmp_path / "sky.png", *command[4:]) == 2


def test_grabcut_ends_on_flat_images(photo, tmp_path, capsys):
    flat = PIL.Image.new("RGB", (245, 227), (10, 120, 250))
    flat.putpixel((0, 0), (0, 0, 0))
    flat.save(photo)
    flat.paste("yellow", (100, 100, 110, 110))
    flat.save(photo.with_name("square.png"))
    PIL.Image.new("RGB", (5, 5)).save(black := tmp_path / "black.png")
    assert run("composite", photo.parent, "-o", tmp_path / "out", "--backgrounds", black) == 1
    assert "photo.png: GrabCut found no foreground" in capsys.readouterr().err
    with PIL.Image.open(tmp_path / "out" / "square.png") as result:
        assert np.asarray(result).any(-1).sum() == 100


def test_reads_what_people_have(tmp_path):
    folder, palette = tmp_path / "in", PHOTO.convert("P")
    (folder / "été 猫").mkdir(parents=True)
    deep = PIL.Image.fromarray(np.asarray(PHOTO.convert("L"), np.uint16) * 257)
    clear = PHOTO.convert("RGBA")
    clear.putalpha(PHOTO.convert("L"))
    sideways = PIL.Image.Exif()
    sideways[0x0112] = 6
    PHOTO.convert("CMYK").save(folder / "print.jpg", quality=100)
    PHOTO.transpose(PIL.Image.Transpose.ROTATE_90).save(
        folder / "phone.JPG", exif=sideways, quality=100, subsampling=0
    )
    palette.save(folder / "palette.png")
    deep.save(folder / "deep.png")
    clear.save(folder / "clear.JPEG", "PNG")
    PHOTO.save(folder / "été 猫" / "ü.TIF")
    for junk in (".DS_Store", "._phone.JPG", "notes.txt"):
        (folder / junk).write_text("not an image")

    assert run("rblur", folder, "-o", tmp_path / "out") == 0
    F.rblur(PHOTO, (30, 22)).save(tmp_path / "loss.jpg", quality=95, subsampling=0)
    jpeg_loss = distance(tmp_path / "loss.jpg", F.rblur(PHOTO, (30, 22))) + 0.5  # and the input's
    expected = {
        "print.jpg": (PHOTO, jpeg_loss),
        "phone.JPG": (PHOTO, jpeg_loss),
        "palette.png": (palette.convert("RGB"), 0),
        "deep.png": (deep, 0),
        "clear.JPEG": (clear, 0),
        "été 猫/ü.TIF": (PHOTO, 0),
    }
    assert len(contents(tmp_path / "out")) == len(expected)
    for name, (image, loss) in expected.items():
        assert distance(tmp_path / "out" / name, F.rblur(image, (30, 22))) <= loss, name


def test_deep_grey_is_clipped_and_links_are_followed(tmp_path):
    for folder in ("real", "links"):
        (tmp_path / folder).mkdir()
    (tmp_path / "real" / "white.pgm").write_bytes(b"P5 40 40 65535 " + b"\xff" * 3200)
    (tmp_path / "links" / "class").symlink_to(tmp_path / "real")
    (tmp_path / "real" / "circle").symlink_to(tmp_path / "links")
    assert run("shuffle", tmp_path / "links", "-o", tmp_path / "out") == 0
    (white,) = contents(tmp_path / "out")
    assert run("rblur", white, "-o", tmp_path / "white.bmp", "--noise-std", 0.1) == 0
    assert distance(tmp_path / "white.bmp", PIL.Image.new("L", (40, 40), 255)) < 0.1 * 255 / 2


@pytest.mark.parametrize("workers", [1, 3])
def test_names_broken_files_and_goes_on(photo, tmp_path, capsys, workers):
    whole = photo.read_bytes()
    (photo.parent / "cut.png").write_bytes(whole[: len(whole) // 2])
    (photo.parent / "empty.jpg").touch()
    header = b"IHDR" + struct.pack(">II", 12000, 11000) + whole[24:29]
    huge = whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
    (photo.parent / "huge.png").write_bytes(huge)
    inputs = photo.parent, tmp_path / "absent.png"
    assert run("rblur", *inputs, "-o", tmp_path / "out", "--workers", workers) == 1
    errors = capsys.readouterr().err
    for message in ("cut.png: ", "empty.jpg: not an image", "absent.png: No such file", "4 of 5"):
        assert message in errors
    assert "huge.png: over the limit of 120,000,000 pixels" in errors
    assert list(contents(tmp_path / "out")) == [tmp_path / "out" / "in" / "photo.png"]


def test_never_overwrites_an_input_or_lets_outputs_collide(photo, tmp_path, capsys):
    PHOTO.save(tmp_path / "PHOTO.png")
    (tmp_path / "link").symlink_to(photo.parent)
    os.link(photo, tmp_path / "hard.png")
    before = contents(tmp_path)
    for message, *arguments in (
        ("is an input", photo, "-o", photo),
        ("is an input", photo.parent, "-o", tmp_path / "link"),
        ("is an input", photo, "-o", tmp_path / "hard.png"),
        ("would both be written", photo, tmp_path / "PHOTO.png", "-o", tmp_path / "out"),
        ("must be a folder", photo.parent, "-o", tmp_path / "out.png"),
        ("noise_std must be", photo, "-o", tmp_path / "out", "--noise-std=-1"),
    ):
        assert run("rblur", *arguments) == 2
        assert message in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.fixture
def copies(photo):
    for number in range(8):
        os.link(photo, photo.with_stem(str(number)))
    return photo.parent


@pytest.mark.parametrize("words", ["rblur --fixation random --noise-std 0.1", "shuffle"])
def test_the_bytes_do_not_depend_on_the_workers(copies, tmp_path, words):
    def written(workers, seed):
        output = tmp_path / f"{workers}-{seed}"
        assert run(*words.split(), copies, "-o", output, "--workers", workers, "--seed", seed) == 0
        return [data for _, data in sorted(contents(output).items())]

    alone = written(1, 0)
    assert alone == written(2, 0) == written(5, 0)
    assert len({*alone, *written(2, 1)}) == 2 * 9  # Each image and seed has its own draws.


def test_workers_overlap_only_while_their_pixels_fit(copies, tmp_path, monkeypatch):
    monkeypatch.setattr(file_jobs, "MAX_PIXELS", 8000)  # two results of 60×60
    inside, counts, company = [], [], threading.Barrier(2, timeout=30)

    class Slow(fov.RWarp):
        def run(self, images, params):
            inside.append(images)
            counts.append(len(inside))
            company.wait()
            time.sleep(0.01)
            inside.pop()
            return images

    monkeypatch.setattr(file_commands, "RWarp", Slow)
    (copies / "0.png").unlink()  # They pass in pairs.
    assert run("rwarp", copies, "-o", tmp_path / "out", "--sampling=published", "--workers=4") == 0
    assert max(counts) == 2


@pytest.mark.parametrize("workers", [1, 3])
def test_small_large_and_bad_files_mix_in_any_group(tmp_path, monkeypatch, capsys, workers):
    monkeypatch.setattr(file_jobs, "MAX_PIXELS", 120 * 120)  # A large one takes all the room.
    (folder := tmp_path / "in").mkdir()
    for number in range(40):
        PHOTO.resize((120, 120) if number % 7 == 3 else (8, 9)).save(folder / f"{number:02}.png")
    (folder / "05.png").write_bytes(b"cut")  # fails as it is read
    (tmp_path / "out" / "06.png").mkdir(parents=True)  # fails as it is written
    assert run("rwarp", folder, "-o", tmp_path / "out", "--workers", workers) == 1
    assert "2 of 40 files failed" in capsys.readouterr().err
    written = contents(tmp_path / "out")
    assert len(written) == 38
    for path in written:
        with PIL.Image.open(folder / path.name) as source:
            assert distance(path, fov.RWarp("center")(source)) == 0


def test_a_result_past_the_limit_is_refused_and_the_rest_go_on(photo, tmp_path, capsys):
    PIL.Image.new("RGB", (24000, 2)).save(photo.with_name("panorama.jpg"))
    assert run("rwarp", photo.parent, "-o", tmp_path / "out", "--sampling", "published") == 1
    assert "panorama.jpg: its result would be over the limit" in capsys.readouterr().err
    assert list(contents(tmp_path / "out")) == [tmp_path / "out" / "photo.png"]


def test_results_inside_the_input_are_not_inputs(photo, capsys):
    folder = photo.parent
    for name in ("seen", "seen", "deep/again"):
        assert run("rblur", folder, "-o", folder / name) == 0
    assert len(list(folder.rglob("*.png"))) == 3
    assert run("shuffle", folder / "seen", "-o", folder / "both") == 0  # named, it is an input

    (folder / "cats").mkdir()
    PHOTO.save(folder / "cats" / "tom.png")
    before = contents(folder)
    assert run("rblur", folder, "-o", folder / "cats") == 2
    assert "holds some of the inputs" in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize("suffix", ["jpg", "tif", "bmp", "ppm", "png", "webp", "gif"])
def test_a_full_disk_replaces_nothing(photo, tmp_path, capsys, disk_with_room_for, suffix):
    output = tmp_path / f"out.{suffix}"
    assert run("rblur", photo, "-o", output) == 0
    before = contents(tmp_path)
    with disk_with_room_for(len(before[output]) // 2):
        assert run("rblur", photo, "-o", output) == 1
    assert f"cannot write {output}" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_failed_write_leaves_nothing(photo, tmp_path):
    (tmp_path / "out" / "photo.png").mkdir(parents=True)
    assert run("rblur", photo, "-o", tmp_path / "out") == 1
    assert not contents(tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_leaves_whole_files(photo, tmp_path, stop):
    demo.photograph().resize((900, 700)).save(photo)
    for number in range(500):
        os.link(photo, photo.with_stem(str(number)))
    output = tmp_path / "out"
    words = "-m", "fovtransforms", "rblur", photo.parent, "-o", output, "--workers", "3"
    # Tests that were started in the background ignore Ctrl-C, and so would their children.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([sys.executable, *words], stderr=subprocess.PIPE, preexec_fn=heed) as job:
        while not any(output.glob("[!.]*.png")) and job.poll() is None:
            time.sleep(0.02)
        job.send_signal(stop)
        errors = job.communicate(timeout=60)[1]
    assert b"Traceback" not in errors
    assert job.returncode == (130 if stop == signal.SIGINT else -stop)
    files = list(output.glob("*" if stop == signal.SIGINT else "[!.]*.png"))
    assert len(files) < 500
    assert len({file.read_bytes() for file in files}) == 1


def test_info_names_the_kernels(capsys):
    assert run("info") == 0
    report = capsys.readouterr().out
    assert f"CPU kernels: {core.cpu_kernels()[0]}" in report
    assert (core.cuda_problem or "CUDA kernels: loaded") in report


def test_demo_is_the_picture_in_the_readme(tmp_path, pytestconfig):
    assert run("demo", "-o", tmp_path / "demo.png") == 0
    with PIL.Image.open(pytestconfig.rootpath / "docs" / "images" / "demo.png") as shown:
        assert distance(tmp_path / "demo.png", shown.convert("RGB")) < 1
