"""Cutting CSV text into rows. pyarrow parses the bulk; this finds the cuts and the faults."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from recmill.aliases import Advance, Stream
from recmill.formats.importing import at_line
from recmill.formats.text import Text, count_lines
from recmill.properties import cached_property
from recmill.threads import closed_after

_QUOTED = rb'"(?:[^"]++|"")*+"'
_LINE_END = rb"(?:\r\n|\n|\r)"


class Cell(NamedTuple):
    """A value without its quotes."""

    text: str
    is_quoted: bool


class CsvRow(NamedTuple):
    """`end` is the offset after the row's line end."""

    line: int
    end: int
    cells: list[Cell]

    @property
    def filled(self) -> list[int]:
        """The positions of the cells that are not blank."""
        return [at for at, cell in enumerate(self.cells) if cell.text.strip()]


class Block(NamedTuple):
    """Whole rows, and the number of the line on which they start."""

    data: bytes
    line: int


@dataclass(frozen=True)
class Syntax:
    """With `is_padded`, spaces after a delimiter belong to it."""

    delimiter: str
    is_padded: bool = False

    @cached_property
    def _patterns(self) -> dict[str, re.Pattern[bytes]]:
        mark = re.escape(self.delimiter.encode())
        gap = b" *+" if self.is_padded else b""
        # A quote opens a value only at its start, so 5" disk is plain text.
        bare = rb'(?!")[^%s\r\n]*+' % mark
        cell = rb"%s(?:%s|%s)" % (gap, _QUOTED, bare)
        opening = rb"(?<![^%s\r\n])%s%s(?=[%s\r\n])" % (mark, gap, _QUOTED, mark)
        piece = cell + rb"(?:%s%s)*+" % (mark, cell)
        if not self.is_padded:  # the same language, but it strides over bare values
            piece = rb'(?:[^"\r\n]++|%s|(?<=[^%s\r\n])")*+' % (opening, mark)
        sources = {
            "cell": rb"%s(?:(%s)|(%s))(%s|%s|\Z)" % (gap, _QUOTED, bare, mark, _LINE_END),
            "rows": rb"(?:%s%s)*+" % (piece, _LINE_END),
            "unclosed": rb'(?:%s%s)*+%s"(?:[^"]++|"")*+\Z' % (cell, mark, gap),
            "unended": piece + rb"\Z",
            "padding": rb"(?<![^%s\r\n]) *+(%s|%s)" % (mark, _QUOTED, bare),
        }
        return {name: re.compile(source) for name, source in sources.items()}

    def rows(self, data: bytes, line: int = 1) -> Iterator[CsvRow]:
        """The rows up to the first that is malformed. Slow: for samples and for messages."""
        at, start, cells = 0, 0, list[Cell]()
        while (at < len(data) or cells) and (match := self._patterns["cell"].match(data, at)):
            quoted, bare, ending = match.groups()
            text = bare if quoted is None else quoted[1:-1].replace(b'""', b'"')
            cells.append(Cell(text.decode(), quoted is not None))
            at = match.end()
            if ending != self.delimiter.encode():
                yield CsvRow(line, at, cells)
                line, start, cells = line + count_lines(data[start:at]), at, []

    def blocks(self, text: Text, start: int, line: int, advance: Advance) -> Stream[Block]:
        """The text from offset `start`, which is on `line`, without any padding."""
        pieces, size, wanted = [], 0, 0
        with closed_after(text.blocks(advance)) as blocks:
            for block in blocks:
                pieces.append(block[start:])
                start, size = max(0, start - len(block)), size + len(pieces[-1])
                if size < wanted or block.endswith(b"\r"):  # it may be half of a line end
                    continue
                data = b"".join(pieces)
                cut = self._end_of_rows(data, text.path, line)
                if cut:
                    yield Block(self._unpadded(data[:cut]), line)
                line += count_lines(data[:cut])
                # Doubling bounds how often a very long row is scanned.
                pieces, size, wanted = [data[cut:]], len(data) - cut, 2 * (len(data) - cut)
                if size > text.file.max_record_bytes:
                    raise at_line(text.path, line, "the row is too long; is a quote left open?")
        if size:
            data = b"".join([*pieces, b"\n"])
            if (cut := self._end_of_rows(data, text.path, line)) < len(data):
                cause = (
                    "a quote opens here and never closes; the file is cut, or the quote is stray"
                )
                raise at_line(text.path, line + count_lines(data[:cut]), cause)
            yield Block(self._unpadded(data), line)

    def _end_of_rows(self, data: bytes, path: str, line: int) -> int:
        if b'"' not in data:
            return max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        match = self._patterns["rows"].match(data)
        assert match is not None
        cut = match.end()
        rest = data[cut:]
        endings = [rest, rest + self.delimiter.encode()]  # the last quote may have closed a value
        is_unclosed = self._patterns["unclosed"].match(rest)
        if not is_unclosed and not any(map(self._patterns["unended"].match, endings)):
            rule = 'a quote inside a quoted value is written twice ("")'
            line += count_lines(data[:cut])
            raise at_line(path, line, f"text follows a closing quote; {rule}")
        return cut

    def _unpadded(self, data: bytes) -> bytes:
        return self._patterns["padding"].sub(rb"\1", data) if self.is_padded else data
