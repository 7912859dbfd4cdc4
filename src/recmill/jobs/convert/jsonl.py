"""JSON Lines: an object for each record, with values in the form of `codec.json_values`."""

import itertools
import json
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from recmill import settings
from recmill._native import Spans
from recmill.codec.json_values import Json
from recmill.errors import Place, SchemaError
from recmill.files.records import Records
from recmill.files.storage import File
from recmill.jobs.convert.exporting import Export, json_values
from recmill.jobs.convert.importing import Import, Request, at_line, shown
from recmill.jobs.convert.json_columns import JsonColumn, split_objects, tag_constant
from recmill.jobs.convert.text import Text
from recmill.jobs.progress import Advance
from recmill.jobs.publication import Output
from recmill.threads import Stream, closed_after

T = TypeVar("T")


class _Rows(NamedTuple):
    path: str
    lines: list[int]
    objects: list[dict[str, Json]]

    def apply(self, work: Callable[[list[dict[str, Json]]], T]) -> T:
        """If the work fails, finds the line at fault by trying each by itself."""
        try:
            return work(self.objects)
        except (SchemaError, RecursionError):
            for line, row in zip(self.lines, self.objects, strict=True):
                try:
                    work([row])
                except SchemaError as error:
                    place = Place(f"{self.path}, line {line}")
                    raise SchemaError(error.cause, place, error.feature) from None
                except RecursionError:
                    raise at_line(self.path, line, "the value is nested too deeply") from None
            raise


def read(files: list[File], request: Request) -> Import:
    """Parses everything twice, since a float or a text in the last line can change a type."""
    texts = [Text(file, request.encoding) for file in files]
    found: dict[str, JsonColumn] = {}
    inner_keys: dict[str, dict[str, None]] = {}
    most = settings.max_features()

    def look(objects: list[dict[str, Json]]) -> None:
        for name, values in _columns(objects, request.columns, inner_keys).items():
            found.setdefault(name, JsonColumn(name, request.schema.get(name))).add(values)
        if len(found) > most:
            raise SchemaError(f"there are over {most} distinct keys (RECMILL_MAX_FEATURES)")

    count = 0
    with request.looking() as advance:
        for text in texts:
            with closed_after(_rows(text, _STRICT, advance)) as blocks:
                for rows in blocks:
                    rows.apply(look)
                    count += len(rows.lines)
            text.warn_of_guess()
    names = request.pick(name for name in found if name not in inner_keys) if count else []
    fields = {name: field for name in names if (field := found[name].field)}
    for name in names:
        found[name].warn_if_untyped()

    def records() -> Stream[Spans]:
        for text in texts:

            def encode(objects: list[dict[str, Json]], path: str = text.path) -> Spans:
                values = _columns(objects, request.columns, inner_keys)
                columns = {
                    name: found[name].build(values[name]) for name in names if name in values
                }
                return request.encode(columns, len(objects), path, fields, from_text=True)

            with closed_after(_rows(text, _QUICK)) as blocks:
                yield from (rows.apply(encode) for rows in blocks)

    return Import(count, records())


def _columns(
    objects: list[dict[str, Json]], wanted: list[str] | None, inner_keys: dict[str, dict[str, None]]
) -> dict[str, list[Json]]:
    keys = list(objects[0])
    if all(list(row) == keys for row in objects):
        values: Iterable[list[Json]] = map(list, zip(*map(dict.values, objects), strict=True))
    else:
        keys = list(dict.fromkeys(itertools.chain.from_iterable(objects)))
        values = ([row.get(key) for row in objects] for key in keys)
    columns = {}
    for key, whole in zip(keys, values, strict=True):
        if wanted is not None and not any(f"{name}/".startswith(f"{key}/") for name in wanted):
            continue
        for name, part in split_objects(key, whole, inner_keys):
            if name in columns:
                raise SchemaError(f"{name!r} is both a key and the path to a nested one")
            if wanted is None or name in wanted:
                columns[name] = part
    return columns


def _without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    row = dict(pairs)
    if len(row) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(k for k in row if keys.count(k) > 1)!r} comes twice")
    return row


_STRICT = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=tag_constant)
_QUICK = json.JSONDecoder()


def _lines(text: Text, advance: Advance) -> Stream[list[bytes]]:
    pieces: list[bytes] = []
    with closed_after(text.blocks(advance)) as blocks:
        for block in blocks:
            # A carriage return at the very end may be half of a line end.
            if cut := max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1:
                yield b"".join([*pieces, block[:cut]]).splitlines()
                pieces = []
            pieces.append(block[cut:])
            if not cut and pieces[0].lstrip().startswith(b"["):
                break  # an array is refused anyway, so do not gather a huge one
    yield b"".join(pieces).splitlines()


def _rows(
    text: Text, decoder: json.JSONDecoder, advance: Advance = lambda _: None
) -> Stream[_Rows]:
    number = 0
    with closed_after(_lines(text, advance)) as blocks:
        for lines in blocks:
            rows = _Rows(text.path, [], [])
            for data in lines:
                number += 1
                if line := data.decode().strip().removeprefix("\ufeff"):  # of files joined by cat
                    rows.objects.append(_parse(line, decoder, text.path, number))
                    rows.lines.append(number)
            if rows.lines:
                yield rows


def _parse(line: str, decoder: json.JSONDecoder, path: str, number: int) -> dict[str, Json]:
    try:
        if line[0] == "{":
            row: dict[str, Json] = decoder.decode(line)
            return row
        cause = f"expected a JSON object, found {shown(line)}; remove the line"
        if line[0] == "[":
            cause = "this is a JSON array, not an object a line; `jq -c '.[]'` unpacks it"
    except json.JSONDecodeError as error:
        cause = f"this is not JSON: {error.msg.lower()} (character {error.pos + 1})"
        if error.pos >= len(line) or error.msg.startswith("Unterminated"):
            cause = (
                "the object does not end on this line: the file is cut, or it is indented JSON, "
                "which `jq -c .` puts on one line"
            )
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise at_line(path, number, cause)


def write(output: Output, chunks: Iterable[Records], export: Export) -> None:
    """A missing feature has no key."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode

    def lines(records: Records) -> bytes:
        columns = export.decode(records)
        values = [json_values(columns[name], field) for name, field in export.schema.items()]
        rows = zip(*values, strict=True) if values else itertools.repeat((), len(records))
        objects = (
            {name: value for name, value in zip(columns, row, strict=True) if value is not None}
            for row in rows
        )
        # A name that is not UTF-8 holds surrogates, and these become JSON's own escapes.
        return "".join(f"{encode(row)}\n" for row in objects).encode(errors="backslashreplace")

    with output.open() as sink:
        for records in chunks:
            sink.write(lines(records))
