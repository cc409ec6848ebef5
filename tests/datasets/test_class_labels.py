"""Labels mean what the model means by them, and no class vanishes."""

import unicodedata

import pytest
from support.shards import sample, write_tar

from fovtransforms._utils.imagenet import imagenet_a_classes
from fovtransforms.datasets import DataError, imagenet_classes, load_splits, open_samples


def folders(root, names):
    for name in names:
        (root / name).mkdir(parents=True)
        (root / name / "0.jpg").touch()
    return root


def by_folder(samples):
    return {
        samples.name(id).split("/")[0]: y for id, y in zip(samples.ids, samples.labels, strict=True)
    }


def numbered_shard(file, labels):
    return write_tar(file, [member for y in labels for member in sample(f"s{y}", y)])


@pytest.mark.parametrize("format", ["folder", "webdataset"])
@pytest.mark.parametrize("names", [[*map(str, range(12))], ["1", "2", "10"], ["000", "007", "011"]])
def test_numbered_folders_have_their_own_numbers(tmp_path, write_classes, pack_as, names, format):
    folder = write_classes(tmp_path / "data", dict.fromkeys(names, 1))
    samples = open_samples(data := pack_as(format, folder, tmp_path / "pack"))
    assert by_folder(samples) == by_folder(load_splits("folder", data).train)
    assert by_folder(samples) == {name: int(name) for name in names}
    assert len(samples.classes) == int(names[-1]) + 1
    in_string_order = sorted(names)  # as a model of version 0.2 has them
    assert by_folder(samples.with_classes(in_string_order)) == {
        name: in_string_order.index(name) for name in names
    }


def test_years_are_not_labels(tmp_path):
    assert open_samples(folders(tmp_path, ["2019", "987", "2021"])).classes == [
        "987",
        "2019",
        "2021",
    ]


def test_imagenet_v2_takes_imagenets_classes(tmp_path):
    folders(tmp_path / "val", map(str, range(1000)))
    for samples in (
        open_samples(tmp_path, classes=imagenet_classes()),
        load_splits("imagenet", tmp_path).test,
    ):
        assert samples.classes == imagenet_classes()
        assert by_folder(samples) == {str(number): number for number in range(1000)}


def test_numbers_of_a_subset_are_refused_until_they_are_named(tmp_path):
    with pytest.raises(DataError, match=r"only numbers its classes, up to 199.*Rename"):
        open_samples(folders(tmp_path / "a", map(str, range(200))), classes=imagenet_classes())
    numbered_shard(tmp_path / "wds/test/0.tar", range(200))
    with pytest.raises(DataError, match=r"up to 199.*classes\.txt"):
        open_samples(tmp_path / "wds", classes=imagenet_classes())

    right = [imagenet_classes().index(name) for name in imagenet_a_classes()]
    english = ["stingray", "goldfinch", *(f"name {n}" for n in range(197)), "acorn"]
    for file, names in (("classnames.txt", english), ("test/classes.txt", imagenet_a_classes())):
        (tmp_path / "wds" / file).write_text("\n".join(names))
        assert open_samples(tmp_path / "wds").labels.tolist() == right


def test_imagenets_english_names_may_repeat(tmp_path):
    numbered_shard(tmp_path / "test/0.tar", [1, 657, 744])
    names = ["tench, Tinca tinca", "goldfish", *["missile"] * 997, "toilet paper"]
    (tmp_path / "classnames.txt").write_text("\n".join(names))
    samples = open_samples(tmp_path)
    assert (samples.classes, samples.labels.tolist()) == (imagenet_classes(), [1, 657, 744])


def test_a_model_that_knows_only_numbers_still_matches_listed_classes(tmp_path):
    numbered_shard(tmp_path / "0.tar", [2, 0, 1])
    (tmp_path / "classnames.txt").write_text("zebra\nant\nmoth\n")
    assert open_samples(tmp_path, classes=["0", "1", "2"]).labels.tolist() == [2, 0, 1]
    assert open_samples(tmp_path, classes=["ant", "moth", "zebra"]).labels.tolist() == [1, 2, 0]


def test_accents_match_however_they_are_stored(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café")
    samples = open_samples(folders(tmp_path, [decomposed, "tea"]))
    for name in ("café", decomposed):
        assert samples.with_classes(["tea", name]).labels.tolist() == [1, 0]


def test_class_folders_do_not_vanish(tmp_path):
    root = folders(tmp_path / "data", ["bus", "car", "train/steam"])
    assert open_samples(root).classes == ["bus", "car", "train"]
    (root / "bus/loop").symlink_to("..")
    assert len(open_samples(root)) == 3
    for link in (root / "van", root / "car/more"):
        link.symlink_to("unmounted")
        with pytest.raises(DataError, match=f"{link.name} is a link to unmounted"):
            open_samples(root)
        link.unlink()
    (root / "van").mkdir()
    (root / "van/0.dcm").touch()
    with pytest.raises(DataError, match="folders with no images: van"):
        open_samples(root)
    with pytest.raises(DataError, match="could be a class beside bus"):
        open_samples(folders(root, ["train/diesel"]))


def test_a_rare_class_may_lack_held_out_images(tmp_path):
    folders(tmp_path, ["train/a", "train/b", "train/c", "val/c"])
    (tmp_path / "val/a").mkdir()
    with pytest.warns(UserWarning, match="no images: a"):
        assert open_samples(tmp_path).labels.tolist() == [2]
