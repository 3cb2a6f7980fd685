"""Tables that print well in a terminal and in a notebook."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from cnnrs._text import printable

_MOST_ROWS = 120


@dataclass(frozen=True)
class Table:
    """Rows of text under a header. The middle of a long table is left out."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: str = ""
    text_columns: int = 1
    """How many columns, from the first, are aligned left."""

    def _lines(self) -> list[Sequence[str]]:
        rows = list(self.rows)
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [["…"] * len(self.header)]
        return [list(map(printable, row)) for row in (self.header, *rows)]

    def text(self) -> str:
        lines = self._lines()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = [
            "  ".join(
                cell.ljust(width) if column < self.text_columns else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(line, widths, strict=True))
            ).rstrip()
            for line in lines
        ]
        return "\n".join([*aligned, self.footer]).rstrip()

    def html(self) -> str:
        from html import escape

        def row(cells: Sequence[str], tag: str) -> str:
            sides = ["left"] * self.text_columns + ["right"] * len(cells)
            pairs = zip(cells, sides, strict=False)
            inner = (f'<{tag} style="text-align:{side}">{escape(c)}</{tag}>' for c, side in pairs)
            return f"<tr>{''.join(inner)}</tr>"

        header, *rows = self._lines()
        body = "".join(row(cells, "td") for cells in rows)
        table = f"<table><thead>{row(header, 'th')}</thead><tbody>{body}</tbody></table>"
        return f"{table}<p>{escape(self.footer)}</p>"


class Printable(ABC):
    """Shows itself as a table."""

    @abstractmethod
    def _table(self) -> Table: ...

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
