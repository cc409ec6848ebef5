"""An edit to a user's model or attack retires its results, and merely running it does not."""

import pytest
import torch
from support.evaluation_toys import Colours, Rounding, run

from fovtransforms.evaluation import Protocol, load_results, report
from fovtransforms.evaluation.engine.user_code import code_digest

# A detector that only an attacked image could set off, so no clean image shows an edit of it.
SCRIPT = """
from functools import cached_property, partial
import numpy as np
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
        self.last, self.ratio = None, np.float32(0.25)
        self.register_forward_hook(self.keep)

    def keep(self, module, inputs, output):
        self.last = output

    def set_threshold(self, threshold):
        self.threshold = threshold

    @cached_property
    def gain(self):
        return 0.75 if self.power in {11, 12} else 1

    @property
    def offset(self):
        return 9.0

    def count(self, step):
        global calls
        calls, self.seen = calls + 1, self.seen + step  # a comment

    @torch.enable_grad()
    def forward(self, images):
        "A docstring."
        self.count(self.gain)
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


@pytest.mark.parametrize(
    "old", ["2.0", "3.0", "= 5", "6.0", "7.0", "8.0", "9.0", "0.25", "0.75", "12"]
)
def test_a_setting_is_noticed_wherever_it_is_written(old):
    edited = defined("Detector", old, old + "1")()
    assert code_digest(edited) != code_digest(defined("Detector")())


@pytest.mark.parametrize(("old", "new"), [(" | ", " & "), ("relu", "abs"), ("max=", "min=")])
def test_an_edit_is_noticed_in_a_method_and_in_what_it_calls(old, new):
    assert code_digest(defined("Detector", old, new)()) != code_digest(defined("Detector")())


def test_a_setting_that_has_a_setter_is_noticed():
    changed = defined("Detector")()
    changed.set_threshold(1.5)
    assert code_digest(changed) != code_digest(defined("Detector")())


def test_a_setting_is_noticed_although_something_else_of_its_name_is_assigned():
    class Thresholds(torch.nn.Module):
        def __init__(self, limit, *args):  # torch's `__call__` has a variable "args"
            super().__init__()
            self.limit, self.args = limit, args

        def forward(self, images):
            limit = self.limit
            return any(image.max() > limit for image in images)

    def attack_of(steps):
        def attack(library_attack):
            library_attack.steps = steps

        return attack

    assert len({code_digest(Thresholds(*given)) for given in [(1, 1), (2, 1), (1, 2)]}) == 3
    assert code_digest(attack_of(1)) != code_digest(attack_of(2))


@pytest.mark.parametrize(("old", "new"), [("  # a comment", "\n\n"), ('"A docstring."', "")])
def test_comments_counts_caches_and_logs_are_no_edits(old, new):
    used = defined("Detector", old, new)()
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


def test_an_attack_that_holds_its_model_is_one_attack_on_all_models(tinted, tmp_path):
    def attack_on(held):
        def attack(model, images, labels, eps):
            return images + 0 * held(images).sum()

        return attack

    for name, model in {"a": Colours(10.0), "b": Colours(20.0, Rounding())}.items():
        protocol = Protocol(attack=attack_on(model), budgets=[0.01], check=False)
        run(model, tinted, protocol, tmp_path, name=name)
    assert len(load_results(tmp_path)) == 2


@pytest.mark.parametrize("base", [object, torch.nn.Module])
def test_an_attack_that_is_a_method_is_known_by_the_settings_of_its_object(base):
    class Attacker(base):
        def __init__(self, steps):
            super().__init__()
            self.steps, self.queries = steps, 0

        def forward(self):
            self.perturb()

        def perturb(self):
            self.queries += self.steps

    used, fresh, other = (Attacker(steps).perturb for steps in (5, 5, 6))
    used()
    digests = [code_digest(attack, enter_modules=False) for attack in (used, fresh, other)]
    assert digests[0] == digests[1] != digests[2]
