"""A Griffe extension that fits the reference to this package's habits."""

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

    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        """A base that is not exported has no entry, so its members are shown with each subclass."""
        for name, member in list(cls.inherited_members.items()):
            if not _is_exported(member.final_target.parent):
                cls.set_member(name, griffe.Alias(name, member.final_target))


def _is_exported(cls: griffe.Class) -> bool:
    module = cls.module
    while module is not None and cls.name not in (module.exports or ()):
        module = module.parent
    return module is not None
