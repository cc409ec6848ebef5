import argparse

import pytest

from fovtransforms._utils.arguments import given_arguments, make_parser, number
from fovtransforms._utils.user_modules import add_import_flag

CLEAN = "data: 010\nlr: 1e-3\nbatch-size: 32\neps: [0.002, 2/255]\ntensorboard: false\nshow: true\n"
EXPECTED = {
    "run": "here",
    "data": "010",
    "lr": 0.001,
    "batch_size": 32,
    "eps": [0.002, 2 / 255],
    "tensorboard": False,
    "show": True,
}


def parse(tmp_path, contents, *typed):
    parser = make_parser(None)
    parser.add_argument("run")
    parser.add_argument("--data", required=True)
    parser.add_argument("--lr", type=number)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--eps", type=number, nargs="+")
    parser.add_argument("--pretrained", nargs="?", const=True)
    add_import_flag(parser)
    parser.add_argument("--name", action="append")
    parser.add_argument("--no-tensorboard", dest="tensorboard", action="store_false", default=None)
    parser.add_argument("--show", action=argparse.BooleanOptionalAction)
    path = tmp_path / "flags.yaml"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return given_arguments(parser, ["here", "--config", str(path), *typed])


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "# A comment\n---\n" + CLEAN.replace("batch-size", "Batch_Size").replace("lr", "--lr"),
        CLEAN.replace("tensorboard: false", "no-tensorboard: Yes"),
        '{"data": "010", "lr": 1e-3, "batch_size": 32, "tensorboard": false, "show": true, '
        '"eps": [0.002, "2/255"]}',
    ],
)
def test_a_file_gives_what_its_flags_would(tmp_path, contents):
    assert parse(tmp_path, contents) == EXPECTED


def test_the_command_line_overrides_the_file(tmp_path):
    typed = "--lr=0.5", "--no-show", "--name", "c", "--batch", "8"
    changes = {"lr": 0.5, "show": False, "name": ["c"], "batch_size": 8}
    assert parse(tmp_path, CLEAN + "name: [a, b]", *typed) == EXPECTED | changes
    assert parse(tmp_path, CLEAN + "name: [a, b]")["name"] == ["a", "b"]


@pytest.mark.parametrize(("text", "value"), [("yes", True), ("false", None), ("run", "run")])
def test_a_flag_with_an_optional_value_is_also_a_switch(tmp_path, text, value):
    assert parse(tmp_path, f"{CLEAN}pretrained: {text}").get("pretrained") == value


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN + "batchsize: 3", "line 7: batchsize is not a flag. Did you mean --batch-size?"),
        (CLEAN + "batch_size: 3", "line 7: batch_size is given twice"),
        ("lr:", "line 1: lr has no value"),
        ("lr: 0,1", "invalid number value: '0,1'"),
        ("lr: [1, 2]", "lr takes one value"),
        ("no-lr: 1", "no-lr is not a flag"),
        ("show: perhaps", "must be true or false"),
        ("model:\n  lr: 1", "line 2: settings cannot be nested"),
        ("import: this", "import would run code"),
        ("data: pipe:echo a.tar", "data would run code"),
        ("data: a.tar::pipe:echo b.tar", "data would run code"),
        ("data: python:this:s", "data would run code"),
        ("name: [a, 'falcon+this:s=weights.pt']", "name would run code"),
        ("name: my-network.py:build=weights.pt", "name would run code"),
        ("name: this:no such name=weights.pt", "name would run code"),
        ("lr = 1", "expected lines such as"),
        ("lr: !!python/object/apply:builtins.float [x]", "invalid number value: 'x'"),
        ("data: café".encode("latin-1"), "not YAML in UTF-8"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, capsys, contents, message):
    with pytest.raises(SystemExit):
        parse(tmp_path, contents)
    assert message in capsys.readouterr().err
