"""Printing. Users' names and logs are shown as text, never as markup or terminal codes."""

from __future__ import annotations

import json
import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console

from progcache.cli import write
from progcache.values.text import counted, printable


def as_json(value: object) -> None:
    write(json.dumps(value, indent=2))


def say(text: str = "", hanging: int = 2) -> None:
    """Prints a line. A terminal gets it wrapped between words, and a pipe gets it whole."""
    text, width = _encodable(printable(text)), _width()
    if width and len(text) > width:
        indent = " " * min(len(text) - len(text.lstrip()) + hanging, width // 2)
        text = textwrap.fill(text, width, subsequent_indent=indent, break_on_hyphens=False)
    write(text)


def verbatim(lines: Iterable[str], indent: int = 0) -> None:
    """Prints lines of code without wrapping them."""
    for line in lines:
        write(" " * indent + _encodable(printable(line.rstrip("\r").expandtabs(4))))


def one_line_each(rows: Sequence[Sequence[str]], shortened: tuple[int, int], numbers: int) -> None:
    """Prints a table, and cuts the two `shortened` columns so that each row fits the terminal."""
    cells = [[_encodable(printable(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for _ in range(sum(widths) + 2 * (len(widths) - 1) - (_width() or sys.maxsize)):
        if widths[widest := max(shortened, key=widths.__getitem__)] > 8:
            widths[widest] -= 1
    for row in cells:
        fitted = [
            cell.rjust(width) if place >= len(row) - numbers else _fitted(cell, width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        write("  ".join(fitted))


def _fitted(text: str, width: int) -> str:
    """Pads or cuts to `width`. It cuts the middle, since names and options differ at either end."""
    if cell_len(text) > width:
        end = set_cell_size(text[::-1], (width - 2) * 2 // 3)[::-1]
        text = f"{set_cell_size(text, width - 2 - cell_len(end))}..{end}"
    return set_cell_size(text, width)


def _width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: int = 0) -> None:
    """Prints a table with the last `numbers` columns right-aligned. An empty header is left out."""
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, show_header=any(header))
    for place, title in enumerate(header):
        is_number = place >= len(header) - numbers
        grid.add_column(title, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(_encodable(printable(str(cell)))) for cell in row))
    width = None if sys.stdout.isatty() else 10_000  # a pipe gets whole lines
    screen = Console(width=width, markup=False, highlight=False, emoji=False)
    with screen.capture() as captured:
        screen.print(grid)
    write("\n".join(line.rstrip() for line in captured.get().splitlines()))


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def age(amount: float) -> str:
    unit, length = _unit_for(amount)
    return f"{amount / length:g} {unit}{'s' * (amount != length)}"


def ago(amount: float) -> str:
    unit, length = _unit_for(amount)
    return f"{max(amount, 0) // length:.0f}{unit[0]}"


def _unit_for(amount: float) -> tuple[str, int]:
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    return next((each for each in units if amount >= each[1]), ("second", 1))


def moment(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(min(when, 1e10)))


def entries(count: int) -> str:
    return counted(count, "entry", "entries")


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
