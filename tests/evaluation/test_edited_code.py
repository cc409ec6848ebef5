"""An edit to a user's model or attack retires its results, and merely running it does not."""

import pytest
import torch
from support.evaluation_toys import Colours, run

from fovtransforms.evaluation import Protocol, load_results, report
from fovtransforms.evaluation.engine.user_code import code_digest

# A detector that only an attacked image could set off, so no clean image shows an edit of it.
SCRIPT = """
from functools import partial
import torch
from torch import nn

LIMIT = 2.0
calls = 0

def excess(images, floor=3.0):
    return (images - floor).relu()

def scaling(factor):
    return lambda values: factor * values

class Detector(nn.Module):
    power = 5

    def __init__(self):
        super().__init__()
        self.threshold, self.seen, self.log = 6.0, 0, []
        self.scale, self.clip = scaling(7.0), partial(torch.clamp, max=8.0)

    @property
    def offset(self):
        return 9.0

    @torch.enable_grad()
    def forward(self, images):
        global calls
        calls, self.seen = calls + 1, self.seen + 1  # a comment
        self.log.append(len(images))
        alarm = (images > LIMIT + self.offset) | (images > self.threshold)
        return self.clip(images) + alarm * self.scale(excess(images)) ** self.power

def attack(model, images, labels, eps):
    return (images + eps / LIMIT).clamp(0, 1)
"""


def defined(name, old="", new=""):
    assert old in SCRIPT
    scope = {"__name__": "__main__"}
    exec(SCRIPT.replace(old, new), scope)
    return scope[name]


@pytest.mark.parametrize("old", ["2.0", "3.0", "= 5", "6.0", "7.0", "8.0", "9.0"])
def test_a_setting_is_noticed_wherever_it_is_written(old):
    edited = defined("Detector", old, old + "1")()
    assert code_digest(edited) != code_digest(defined("Detector")())


@pytest.mark.parametrize(("old", "new"), [(" | ", " & "), ("relu", "abs")])
def test_an_edit_is_noticed_in_a_method_and_in_what_it_calls(old, new):
    assert code_digest(defined("Detector", old, new)()) != code_digest(defined("Detector")())


def test_comments_counts_and_logs_are_no_edits():
    used = defined("Detector", "  # a comment", "\n\n")()
    used(torch.rand(2))
    assert code_digest(used) == code_digest(defined("Detector")())


def test_an_edit_that_no_clean_image_shows_retires_the_attacked_result(tinted, tmp_path):
    def evaluate(protocol, *edit):
        run(Colours(front_end=defined("Detector", *edit)()), tinted, protocol, tmp_path)
        return len(load_results(tmp_path))

    assert evaluate(Protocol(attack="pgd", budgets=[0.01], steps=1, check=False)) == 1
    assert evaluate(Protocol()) == 2
    assert evaluate(Protocol(), "6.0", "1.5") == 1


def test_an_edited_attack_retires_its_results_on_every_model(tinted, tmp_path):
    def evaluate(name, eps, *edit):
        protocol = Protocol(attack=defined("attack", *edit), budgets=[eps], check=False)
        run(Colours(), tinted, protocol, tmp_path, name=name)
        return len(load_results(tmp_path))

    assert [evaluate("a", 0.01), evaluate("a", 0.02), evaluate("b", 0.01)] == [1, 2, 3]
    assert evaluate("a", 0.03, "2.0", "1.0") == 1
    assert "your attack has changed since" in report(load_results(tmp_path, superseded=True))
