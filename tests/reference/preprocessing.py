"""The preprocessing modules of a job file, worked out for one row of a text file at a time."""

import bisect
import ctypes
import functools
import itertools
import math
import struct
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tests.reference.job import LIST_SEPARATOR

Spec = dict[str, Any]


class Hashed(int):
    """An id of 64 bits, as opposed to a row number."""


@dataclass(frozen=True)
class Item:
    """A number or an id. `place` is its index in the cell that it came from, if any."""

    value: Any
    place: int | None = None


@functools.cache
def _xxhash() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(sys.prefix) / "lib" / "libxxhash.so"))
    library.XXH3_64bits.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
    library.XXH3_64bits.restype = ctypes.c_uint64
    return library


def xxh3(data: bytes) -> Hashed:
    return Hashed(_xxhash().XXH3_64bits(data, len(data)))


def _token(value: Any) -> Hashed:
    return value if isinstance(value, Hashed) else xxh3(str(value).encode())


def _cross(bags: list[list[Item]]) -> list[Item]:
    tokens = [[_token(item.value) for item in bag] for bag in bags]
    layout = struct.Struct(f"<{len(bags)}Q")
    return [Item(xxh3(layout.pack(*each))) for each in itertools.product(*tokens)]


def _convert(kind: str, settings: Spec, value: Any) -> Any:
    match kind:
        case "log1p":
            return math.log1p(max(float(value), 0))
        case "standardize":
            return (float(value) - settings["mean"]) / settings["std"]
        case "clamp":
            lowest, highest = settings.get("min", -math.inf), settings.get("max", math.inf)
            return min(max(float(value), lowest), highest)
        case "bucketize":
            return bisect.bisect_right(settings["boundaries"], float(value))
        case "hash":
            return _token(value)
        case "vocabulary":
            entries = Path(settings["file"]).read_text(encoding="utf-8").splitlines()
            return entries.index(str(value)) if str(value) in entries else len(entries)
    raise ValueError(f"{kind} is not a module")


def _apply(transform: Spec, bag: list[Item], is_dense: bool) -> list[Item]:
    ((kind, settings),) = transform.items()
    if kind == "fill_missing":
        return bag or [Item(settings["value"])]
    if kind == "truncate":
        length = settings["max_length"]
        return bag[-length:] if settings.get("keep") == "last" else bag[:length]
    if is_dense and not bag:
        bag = [Item(0)]
    return [replace(item, value=_convert(kind, settings, item.value)) for item in bag]


class Row:
    """Every cell is a bag, and a missing number is an empty one."""

    def __init__(self, modules: list[Spec], cells: dict[str, str]) -> None:
        self._cells = cells
        self._sources = {
            output: (module, index)
            for module in modules
            for index, output in enumerate(module.get("outputs", [module["name"]]))
        }

    def _read(self, name: str, is_dense: bool) -> list[Item]:
        if name not in self._sources:
            texts = self._cells[name].split(LIST_SEPARATOR)
            return [Item(text, place) for place, text in enumerate(texts) if text]
        module, index = self._sources[name]
        if "cross" in module["transform"]:
            return _cross([self._read(each, is_dense) for each in module["inputs"]])
        return _apply(module["transform"], self._read(module["inputs"][index], is_dense), is_dense)

    def items(self, column: str, transforms: list[Spec], is_dense: bool = False) -> list[Item]:
        bag = self._read(column, is_dense)
        for transform in transforms:
            bag = _apply(transform, bag, is_dense)
        return bag

    def number(self, column: str, transforms: list[Spec]) -> float:
        (item,) = self.items(column, transforms, is_dense=True) or [Item(0)]
        return float(item.value)

    def beside(self, bag: list[Item], column: str, default: float) -> list[float]:
        """The weights or ages that `column` holds for the bag's ids."""
        texts = self._cells[column].split(LIST_SEPARATOR)
        return [default if item.place is None else float(texts[item.place]) for item in bag]


def table_row(item: Item, rows: int) -> int:
    return item.value % rows if isinstance(item.value, Hashed) else int(item.value)
