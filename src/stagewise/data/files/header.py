"""The names of a file's columns, as the user or a model may spell them."""

from collections.abc import Iterable

from stagewise.data.names import suggest
from stagewise.data.values import as_level


def clean_name(name: str) -> str:
    return str(as_level(name) or "")


def loose_name(name: str) -> str:
    """What names share that differ in letter case, or as LightGBM rewrites their spaces."""
    return clean_name(name).casefold().replace(" ", "_")


class Header:
    """A name that the file lacks is looked for in another letter case."""

    def __init__(self, cells: list[str]) -> None:
        self.cells = cells
        # pandas stores its index under such a name; it is no column of the user's.
        self.names = [name for name in cells if name and not name.startswith("__index_level_")]
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(cells):
            self._positions.setdefault(loose_name(name), []).append(position)

    def position(self, name: str) -> int:
        alike = self._positions.get(loose_name(name), [])
        found = (
            [at for at in alike if self.cells[at] == name]
            or [at for at in alike if clean_name(self.cells[at]) == clean_name(name)]
            or alike
        )
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are named '{name}'. Give each its own name.")
        if found:
            return found[0]
        listed = ", ".join(map(repr, self.names[:20])) + ", ..." * (len(self.names) > 20)
        hint = suggest(name, self.names) or f" The columns are {listed}."
        raise ValueError(f"There is no column '{name}'.{hint}")

    def check(self, names: Iterable[str]) -> None:
        wanted_as: dict[int, str] = {}
        for name in names:
            if (other := wanted_as.setdefault(self.position(name), name)) != name:
                raise ValueError(f"One column would be both '{other}' and '{name}'. Add the other.")

    def positions(self, names: Iterable[str]) -> dict[str, int]:
        return {name: self.position(name) for name in names}

    def names_besides(self, names: Iterable[str]) -> list[str]:
        known = set(map(loose_name, names))
        return [name for name in self.names if loose_name(name) not in known]
