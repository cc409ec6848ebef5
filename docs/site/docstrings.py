"""A Griffe extension for two habits of our docstrings that its Google style does not know."""

import re

import griffe

_SHARED_ENTRY = re.compile(r"^    [*\w]+(, [*\w]+)+:", re.MULTILINE)


class OurHabits(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            text = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.MULTILINE)
            # In "a, b: ...", whatever followed a plain space would be read as the type of "a".
            obj.docstring.value = _SHARED_ENTRY.sub(
                lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"), text
            )
