"""Printing. Users' names and logs are shown as text, never as markup or terminal codes."""

from __future__ import annotations

import json
import os
import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import Console

from progcache.cli.terminal import write
from progcache.values.text import counted, printable


def as_json(value: object) -> None:
    write(json.dumps(value, indent=2))


def as_json_list(name: str, items: Iterable[object]) -> None:
    """Prints an object with one list, an item on each line, and holds only one item in memory."""
    write(f"{{{json.dumps(name)}: [")
    before = ""
    for item in items:
        if before:
            write(before + ",")
        before = f"  {json.dumps(item)}"
    write(before + "\n]}" if before else "]}")


def line(text: str = "", hanging: int = 2) -> None:
    """Prints a line. A terminal gets it wrapped between words, and a pipe gets it whole."""
    text, width = _encodable(printable(text)), _width()
    if width and cell_len(text) > width:
        indent = " " * min(len(text) - len(text.lstrip()) + hanging, width // 2)
        lines = textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False)
        # textwrap counts characters, and some take two columns.
        text = "\n".join(piece for each in lines for piece in chop_cells(each, width))
    write(text)


def verbatim(lines: Iterable[str], indent: int = 0) -> None:
    """Prints lines of code. One that is too wide for the terminal goes on in the next line."""
    room = max((_width() or sys.maxsize) - indent, 2)
    for each in lines:
        text = _encodable(printable(each.rstrip("\r").expandtabs(4)))
        for piece in chop_cells(text, room) if cell_len(text) > room else [text]:
            write(" " * indent + piece)


def one_line_each(rows: Sequence[Sequence[str]], texts: int) -> None:
    """Prints a table in which the first `texts` columns are text, and the others numbers.

    To fit the terminal it cuts the texts, except for the first, and then drops the last columns.
    """
    cells = [
        row if _is_plain("".join(row)) else [*map(_encodable, map(printable, row))] for row in rows
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    room = _width() or _asked_width() or sys.maxsize
    while sum(widths) + 2 * (len(widths) - 1) > room and len(widths) > 1:
        widest = max(range(1, min(texts, len(widths))), key=widths.__getitem__)
        if widths[widest] > 12:
            widths[widest] -= 1
        else:
            widths.pop()
    for row in cells:
        fitted = [
            cell.rjust(width) if index >= texts else set_cell_size(cut(cell, width), width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=False))
        ]
        write("  ".join(fitted).rstrip())


def cut(text: str, width: int) -> str:
    """Cuts the middle, since names and options differ at either end."""
    if cell_len(text) <= width:
        return text
    end = set_cell_size(text[::-1], (width - 2) * 2 // 3)[::-1]
    return f"{set_cell_size(text, width - 2 - cell_len(end))}..{end}"


def _width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def _asked_width() -> int | None:
    """The variable COLUMNS also counts for a pipe, such as one to a pager."""
    return int(columns) if (columns := os.getenv("COLUMNS", "")).isdecimal() else None


def table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: int = 0) -> None:
    """Prints a table with the last `numbers` columns right-aligned. An empty header is left out."""
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, show_header=any(header))
    for index, title in enumerate(header):
        is_number = index >= len(header) - numbers
        grid.add_column(title, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(_encodable(printable(str(cell)))) for cell in row))
    screen = Console(width=_width() or 10_000, markup=False, highlight=False, emoji=False)
    with screen.capture() as captured:
        screen.print(grid)
    write("\n".join(each.rstrip() for each in captured.get().splitlines()))


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def age(amount: float) -> str:
    unit, length = _unit_for(amount)
    return f"1 {unit}" if amount == length else f"{amount / length:g} {unit}s"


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


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
