"""The names by which a config, and so a checkpoint, knows its front end and backbone."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from torch import nn

from .config import ClassifierConfig

Builder = TypeVar("Builder", bound=Callable[..., Any])


def name_of_given(module: nn.Module) -> str:
    """The name in a config of a part that was passed as a module. No builder has it by chance."""
    return f"<{type(module).__name__}>"


def is_given(name: str) -> bool:
    return name.startswith("<")


class Registry:
    """The builders of one part of a classifier. `part` is that field of the config."""

    def __init__(self, part: str) -> None:
        self.part = part
        self._builders: dict[str, Callable[..., Any]] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._builders)

    def register(self, name: str) -> Callable[[Builder], Builder]:
        if not isinstance(name, str):
            raise TypeError(f'Give a name, as in @register_{self.part}("mine"), not {name!r}')

        def add(builder: Builder) -> Builder:
            # A notebook may run its own definition again.
            owner = self._builders.get(name, builder).__module__
            if owner != builder.__module__:
                raise ValueError(f"The {self.part} {name!r} is taken, by {owner}")
            self._builders[name] = builder
            return builder

        return add

    def build(self, config: ClassifierConfig, **for_a_class: Any) -> Any:
        """Call the builder that `config` names, with its options. A class takes no config."""
        name, options = getattr(config, self.part), getattr(config, f"{self.part}_options")
        if name not in self._builders:
            raise self.unknown(name, ", ".join(self))
        builder = self._builders[name]
        try:
            if isinstance(builder, type):
                return builder(**for_a_class, **options)
            return builder(config, **options)
        except TypeError as error:
            if not options:
                raise
            raise ValueError(f"The {self.part} {name!r} refuses {options}: {error}") from error

    def unknown(self, name: str, choices: str) -> ValueError:
        """The error for a name that has no builder, which says how to supply one."""
        if is_given(name):
            return ValueError(
                f"This model's {self.part} was passed as a module, a {name[1:-1]}. Pass one like "
                f"it: models.load(path, {self.part}=module). For a command, write a module that "
                f"calls models.register_{self.part}({name!r}), and name it with --import MODULE"
            )
        return ValueError(
            f"{self.part} must be one of {choices}, not {name!r}. If that is your own, first "
            f"import the module that calls models.register_{self.part}; for a command, name it "
            "with --import MODULE"
        )
