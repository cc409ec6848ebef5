"""Tables of paths and labels, as people and spreadsheets save them."""

import pytest

from fovtransforms.datasets import DataError, load_splits, open_samples

FILES = ["cat/a 1.jpg", "cat/b.PNG", "dög/a 1.jpg"]
CLEAN = "path,label\ncat/a 1.jpg,cat\ncat/b.PNG,cat\ndög/a 1.jpg,dög\n"
ROWS = CLEAN.splitlines(keepends=True)[1:]


@pytest.fixture
def table(tmp_path):
    def write(text, name="labels.csv", files=FILES):
        for file in files:
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).touch()
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


def listed(samples):
    pairs = zip(samples.ids, samples.labels, strict=True)
    return [(samples.name(id), samples.classes[label]) for id, label in pairs]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\ncat/", "\nC:\\Users\\me\\cat\\"),
        CLEAN.replace("path,label", "File Name,CLASS").replace("cat/b.PNG", "./CAT/B.png"),
        CLEAN.replace("ö", "o\u0308"),
        CLEAN.replace(".jpg", "").replace(".PNG", ""),
        CLEAN.replace("\n", "\n\n,\n"),
        "My pets, sorted;;\n\n" + CLEAN.replace(",", ";"),
        "sep=,\n" + CLEAN + "path,label\n",
        "".join(reversed(ROWS)),
        "photograph,species\n" + "".join(ROWS),
        ",path,label,note\n" + "".join(f'{n},{row[:-1]},"a, b"\n' for n, row in enumerate(ROWS)),
    ],
)
def test_a_table_gives_its_class_folders(table, tmp_path, text):
    assert listed(open_samples(table(text))) == listed(open_samples(tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("PNG,cat", "PNG,Cat"), "'Cat' and 'cat'"),
        (CLEAN.replace("PNG,cat", "PNG,cat."), r"'cat' and 'cat\.'"),
        (CLEAN.replace("PNG,cat", "PNG,\uff43\uff41\uff54"), "'cat' and '\uff43\uff41\uff54'"),
        (CLEAN.replace("jpg,cat", "jpg,1").replace("PNG,cat", "PNG,\uff11"), "'1' and '\uff11'"),
        (CLEAN.replace("PNG,cat", "PNG,"), "line 3 has no label"),
        (CLEAN.replace("PNG,cat", "PNG,cat, tabby"), "line 3 has more cells"),
        (CLEAN.replace("PNG,cat", 'PNG,"cat'), "line break"),
        (CLEAN + "cat\\B.png,dög\n", "lines 3 and 5 both have cat/b.PNG"),
        (CLEAN + "Total,3\n", "line 5 has 'Total'"),
        (CLEAN.replace("/", "s/"), "such as 'cats/a 1.jpg' on line 2"),
        ("".join(row[:-1] + ",x\n" for row in ROWS), "several columns"),
    ],
)
def test_an_ambiguous_table_names_the_cause(table, text, message):
    with pytest.raises(DataError, match=rf"labels\.csv.*{message}"):
        open_samples(table(text))


def test_single_letters_differ_by_their_case(table):
    text = CLEAN.replace("jpg,cat", "jpg,A").replace("PNG,cat", "PNG,a")
    assert open_samples(table(text)).classes == ["A", "a", "dög"]


def test_a_missing_image_is_named_when_it_is_read(table):
    samples = open_samples(table(CLEAN + "cat/gone.jpg,cat\n"))
    with pytest.raises(DataError, match=r"cat/gone\.jpg"):
        samples.digests()


def test_paths_may_start_with_the_tables_folder(table, tmp_path):
    samples = open_samples(table("".join(f"{tmp_path.name}/{row}" for row in ROWS)))
    assert len(samples.digests()) == 3


def test_a_folder_of_images_is_read_by_its_table(table, tmp_path):
    table("images/0.jpg,10.0\nimages/1.jpg,2.0\n", files=["images/0.jpg", "images/1.jpg"])
    assert open_samples(tmp_path).labels.tolist() == [10, 2]


def test_a_competitions_layout(table, tmp_path):
    files = [f"{part}_images/{n}.jpg" for part in ("train", "test") for n in range(4)]
    table("id,breed\n0,pug\n1,pug\n2,lab\n3,lab\n", "train.csv", files)
    table("id\n0\n1\n", "test.csv", [])
    table("id,breed\n0,pug\n", "sample_submission.csv", [])
    splits = load_splits("folder", tmp_path)
    names = dict(listed(splits.train) + listed(splits.validation))
    assert names == dict(zip(files[:4], ["pug", "pug", "lab", "lab"], strict=True))
    assert not splits.test


@pytest.mark.parametrize(
    ("column", "values"),
    [("Split", ["Train", "valid", "train"]), ("is_valid", [False, True, False])],
)
def test_a_column_may_give_the_parts(table, column, values):
    rows = (f"{row[:-1]},{value}\n" for row, value in zip(ROWS, values, strict=True))
    file = table(f"path,label,{column}\n" + "".join(rows))
    assert listed(open_samples(file)) == [("cat/b.PNG", "cat")]
    assert len(load_splits("folder", file).train) == 2
