"""`@record`: a frozen dataclass for the package's own use, in a quarter of the time.

`dataclass(frozen=True)` compiles six methods for each class, which came to a fifth of a command's
start-up. This compiles only `__init__`, and leaves it to mypy to refuse assignments. Public classes
stay real frozen dataclasses.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

T = TypeVar("T")


@overload
def record(cls: type[T], /) -> type[T]: ...
@overload
def record(*, kw_only: bool) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: Any = None, /, *, kw_only: bool = False) -> Any:
    def make(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would work out a signature.
        cls = dataclass(cls, slots=True, kw_only=kw_only, eq=False, repr=False)
        values = attrgetter(*(each.name for each in fields(cls) if each.compare))
        cls.__eq__ = lambda self, other: type(other) is cls and values(self) == values(other)
        cls.__hash__ = lambda self: hash(values(self))
        cls.__repr__ = _show
        return cls

    return make if cls is None else make(cls)


def _show(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__name__}({', '.join(shown)})"
