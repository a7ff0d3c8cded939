"""Showing which files are present, for --dry-run and `verify`."""

from collections.abc import Iterator, Sequence
from typing import Literal, Self

from aioresilient._cli.output import Output
from aioresilient._model.entry import Entry
from aioresilient._model.record import record
from aioresilient._progress.summary import count, size
from aioresilient._store.scan import Inventory
from aioresilient._store.volume import Space

State = Literal["present", "missing", "wrong", "stale"]


def _files(inventory: Inventory, states: Sequence[State]) -> Iterator[tuple[Entry, State]]:
    return ((entry, state) for state in states for entry in getattr(inventory, state))


def show_files(inventories: Sequence[Inventory], output: Output, states: Sequence[State]) -> None:
    for inventory in inventories:
        root = str(inventory.root)
        prefix = f"{root}: " if len(inventories) > 1 else ""
        for entry, state in sorted(_files(inventory, states), key=lambda pair: pair[0].path):
            amount = "?" if entry.size is None else size(entry.size)
            output.result(
                f"{state:<7}  {amount:>9}  {prefix}{entry.path}",
                "file",
                state=state,
                root=root,
                path=entry.path,
                size=entry.size,
            )


def fits(inventories: Sequence[Inventory], output: Output) -> bool:
    """Whether each file system has room for what it lacks. One that has not gets a warning."""
    by_device: dict[int, list[tuple[Inventory, Space]]] = {}
    for inventory in inventories:
        if inventory.space is not None:
            by_device.setdefault(inventory.space.device, []).append((inventory, inventory.space))
    fit = True
    for sharing in by_device.values():
        (first, space), needed = sharing[0], sum(each.needed for _, each in sharing)
        if needed > space.free:
            fit = False
            output.warn(
                f"the rest will not fit into {first.root}: "
                f"{size(needed)} are needed and {size(space.free)} are free"
            )
    return fit


@record
class FileTotals:
    files: int
    size: int
    exact: bool

    @classmethod
    def of(cls, inventories: Sequence[Inventory], *states: State) -> Self:
        sizes = [entry.size for inventory in inventories for entry, _ in _files(inventory, states)]
        return cls(len(sizes), sum(filter(None, sizes)), None not in sizes)

    def __str__(self) -> str:
        files = count(self.files, "file")
        return (
            f"{files} ({'' if self.exact else 'at least '}{size(self.size)})"
            if self.size
            else files
        )
