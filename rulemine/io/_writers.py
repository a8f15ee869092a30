"""Writes batches as Parquet, CSV, JSON Lines or an Excel workbook."""

import csv
import io
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from tempfile import TemporaryDirectory
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv
lazy import pyarrow.parquet as pq
lazy from xlsxwriter import Workbook
lazy from xlsxwriter.exceptions import FileCreateError
lazy from xlsxwriter.worksheet import Worksheet

from rulemine._core.labels import format_json
from rulemine._utils.csv_formulas import escape_csv_formula
from rulemine._utils.parallel import stream_tasks
from rulemine.errors import InputError
from rulemine.io._batches import MAX_THREADS, Batches

type _Cell = str | float | None

_CSV_BATCH_SIZE = 2**14

# The limits of an Excel worksheet.
_MAX_SHEET_ROWS = 2**20
_MAX_SHEET_COLUMNS = 2**14
_MAX_CELL_LENGTH = 2**15 - 1
_MAX_EXACT_INTEGER = 10**15 - 1  # Excel keeps 15 digits

_DEFAULT_COLUMN_WIDTH = 14
_SET_COLUMN_WIDTH = 40
_SHEET_LIMIT_REMEDY = "Write .csv or .parquet."


def write_parquet(batches: Batches, stream: BinaryIO) -> None:
    first_table = next(batches.tables)
    with pq.ParquetWriter(stream, first_table.schema) as writer:
        for table in chain([first_table], batches.tables):
            writer.write_table(table.cast(first_table.schema))


def _escape_csv_column(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if not pc.any(pc.match_substring_regex(column, r"^'*([\s\p{Z}\x0b\x1c-\x1f\x85]*[=+@-]|[\t\r])")).as_py():
        return column
    return pa.array(map(escape_csv_formula, column.to_pylist()), pa.string())


def write_csv(batches: Batches, stream: BinaryIO, separator: str = ",") -> None:
    options = arrow_csv.WriteOptions(include_header=False, delimiter=separator, batch_size=_CSV_BATCH_SIZE)

    def serialize_table(table: pa.Table) -> pa.Buffer:
        for index, field in enumerate(table.schema):
            if pa.types.is_string(field.type) and field.name not in batches.json_columns:
                table = table.set_column(index, field, _escape_csv_column(table.column(index)))
        buffer = pa.BufferOutputStream()
        arrow_csv.write_csv(table, buffer, options)
        return buffer.getvalue()

    first_table = next(batches.tables)
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(
        map(escape_csv_formula, first_table.column_names)
    )
    stream.write(header.getvalue().encode())
    _write_lines(serialize_table, chain([first_table], batches.tables), stream)


def _write_lines(
    serialize_table: Callable[[pa.Table], pa.Buffer | bytes], tables: Iterable[pa.Table], stream: BinaryIO
) -> None:
    for lines in stream_tasks(serialize_table, tables, MAX_THREADS):
        stream.write(lines)


def _format_json_column(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if pa.types.is_string(column.type):
        return pa.array(map(format_json, column.to_pylist()), pa.string())
    text = column.cast(pa.string())
    if pa.types.is_floating(column.type):  # JSON has neither NaN nor inf, but 1e999 reads back as inf
        text = pc.replace_substring(pc.replace_substring(text, "inf", "1e999"), "nan", "null")
    return text.fill_null("null")


def write_json_lines(batches: Batches, stream: BinaryIO) -> None:
    def serialize_table(table: pa.Table) -> bytes:
        fragments: list[str | pa.Array | pa.ChunkedArray] = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            fragments.append(f"{', ' if fragments else '{'}{format_json(name)}: ")
            fragments.append(column if name in batches.json_columns else _format_json_column(column))
        return "".join(pc.binary_join_element_wise(*fragments, "}\n", "").to_pylist()).encode()

    _write_lines(serialize_table, batches.tables, stream)


def _convert_column_to_cells(column: pa.ChunkedArray) -> list[_Cell]:
    """Return the values of `column`, as strings if they are integers that Excel would round."""
    cells = column.to_pylist()
    if pa.types.is_integer(column.type) and any(abs(cell or 0) > _MAX_EXACT_INTEGER for cell in cells):
        return column.cast(pa.string()).to_pylist()
    return cells


def _write_cell(sheet: Worksheet, row: int, column: int, cell: _Cell) -> None:
    if cell is None:
        return
    if not isinstance(cell, str) and math.isfinite(cell):
        sheet.write(row, column, cell)
        return
    text = "NaN" if isinstance(cell, float) and math.isnan(cell) else str(cell)
    length = len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2  # Excel counts an emoji twice
    if length > _MAX_CELL_LENGTH:
        cause = f"A text of {length:,} characters exceeds the maximum of a worksheet cell ({_MAX_CELL_LENGTH:,})."
        raise InputError(cause, _SHEET_LIMIT_REMEDY)
    sheet.write_string(row, column, text)  # unlike write(), never creates a formula or a link


def _write_sheet(sheet: Worksheet, batches: Batches) -> None:
    sheet.freeze_panes(1, 0)
    row = 0
    for table in batches.tables:
        if table.num_columns > _MAX_SHEET_COLUMNS:
            cause = f"The column count ({table.num_columns:,}) exceeds the worksheet maximum ({_MAX_SHEET_COLUMNS:,})."
            raise InputError(cause, _SHEET_LIMIT_REMEDY)
        if row == 0:
            for index, name in enumerate(table.column_names):
                sheet.set_column(
                    index, index, _SET_COLUMN_WIDTH if name in batches.set_columns else _DEFAULT_COLUMN_WIDTH
                )
                _write_cell(sheet, 0, index, name)
        for cells in zip(*map(_convert_column_to_cells, table.columns), strict=True):
            row += 1
            for index, cell in enumerate(cells):
                _write_cell(sheet, row, index, cell)


def write_workbook(batches: Batches, stream: BinaryIO) -> None:
    if batches.row_count >= _MAX_SHEET_ROWS:
        cause = f"The row count ({batches.row_count:,}) exceeds the worksheet maximum ({_MAX_SHEET_ROWS - 1:,})."
        raise InputError(cause, _SHEET_LIMIT_REMEDY)
    buffer = _UnclosableBuffer()
    # XlsxWriter does not delete its temporary files if it fails.
    with TemporaryDirectory(prefix="rulemine-") as temporary_directory:
        workbook = Workbook(buffer, {"constant_memory": True, "tmpdir": temporary_directory})
        sheet = workbook.add_worksheet()
        try:
            _write_sheet(sheet, batches)
            workbook.close()
        except FileCreateError as error:  # wraps the OSError of a temporary file
            raise error.args[0] from None
        finally:
            for temporary_file in (sheet.row_data_fh, sheet.fh):
                with suppress(OSError):
                    temporary_file.close()
    stream.write(buffer.getvalue())


class _UnclosableBuffer(io.BytesIO):
    """A buffer that ignores `close`. After a failure, XlsxWriter's ZipFile writes to it during garbage collection."""

    def close(self) -> None:
        pass
