"""Reads delimited text: CSV, TSV and the space-separated FIMI format."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from rulemine._core.rows import compute_offsets
from rulemine._ingest.cells import ListColumn, encode_text
from rulemine._ingest.formats.input_file import InputFile
from rulemine._ingest.formats.spmf import clear_comment_lines, drop_comment_lines
from rulemine._ingest.raw_rows import RawRows
from rulemine._ingest.text import SPACE, WHOLE_LINE, Text, csv, detect_separator
from rulemine._utils.memory import check_reading_memory, fits_in_memory
from rulemine._utils.parallel import map_tasks, split_range
from rulemine._utils.types import ColumnLike
from rulemine.errors import InputError

_ARROW_COLUMN_LIMIT = 500  # from this many columns on, Arrow's overhead per column outweighs its speed
_RECORD_BATCH_SIZE = 500
_UNIT_SEPARATOR = "\x1f"  # does not occur in text, so as a delimiter it makes each line one field
_QUOTE = ord('"')
# The peak memory of reading, in bytes beyond the text itself, fitted to basket files with short and long labels.
_PEAK_PER_BYTE = 3.5
_PEAK_PER_FIELD = 13
_PEAK_PER_LINE = 35
_PEAK_FRACTION_FOR_COLUMNS = 0.7


def is_fimi(file: InputFile) -> bool:
    """Return whether `file` contains space-separated integers. One tab per line indicates a key column instead."""
    if file.scan_description is not None:
        return file.scan_description.format == "FIMI"
    if (file.options.separator or file.text.declared_separator) not in (None, SPACE):
        return False
    data_lines = drop_comment_lines(file.text.head_lines)
    has_comments = len(data_lines) < len(file.text.head_lines)
    sample = "".join(data_lines)
    if not re.fullmatch(r"[\d\s]*", sample) or (has_comments and not sample.strip()):
        return False
    if re.search(r"\d +\d", sample):
        return not all(re.match(r"\d+\t[^\t]*$", line) for line in data_lines if line.strip())
    return file.extension == ".dat" or (has_comments and "\t" not in sample)


def read_fimi(file: InputFile) -> DelimitedRows:
    return DelimitedRows(clear_comment_lines(file.text), SPACE, "FIMI")


def read_csv(file: InputFile) -> DelimitedRows:
    """Return the rows of `file` as delimited text.

    The separator comes from `scan_description`, `options.separator`, a "sep=" line or `detect_separator`, in that
    order of precedence.
    """
    text = file.text
    if file.scan_description is None:
        separator = file.options.separator or text.declared_separator
        return DelimitedRows(text, separator or detect_separator(text.head_lines, file.extension, file.options))
    if file.scan_description.separator is None:
        raise InputError(f"This file is delimited text, but the other files are {file.scan_description.format}.")
    return DelimitedRows(text, file.scan_description.separator)


class DelimitedRows(RawRows):
    """The rows of delimited text. Arrow parses regular files, and the `csv` module parses all others."""

    def __init__(self, text: Text, separator: str, format: str = "CSV") -> None:
        self.text = text
        self.format = format
        self.separator: str = separator
        self.skipped_line_count = text.skipped_line_count

    def _iterate_records(self, line_offset: int) -> Iterator[tuple[int, list[str]]]:
        lines: Iterable[str] = self.text.iterate_lines(line_offset)
        if self.separator == WHOLE_LINE:
            return enumerate(([line] for line in lines), line_offset + 1)
        if self.separator == SPACE:
            lines = (line.replace("\t", SPACE).strip() for line in lines)
        return self._parse_lines(lines, line_offset)

    def _parse_lines(self, lines: Iterable[str], line_offset: int) -> Iterator[tuple[int, list[str]]]:
        """Parse `lines` strictly, and fall back to `_split_line_leniently` for a single line that is malformed.

        Line numbers start at `line_offset + 1`.
        """
        current_line = ""
        tracked_lines = (current_line := line for line in lines)
        reader = csv.reader(tracked_lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line_number = line_offset
        while True:
            try:
                for record in reader:
                    line_number = line_offset + reader.line_num
                    yield line_number, record
                return
            except csv.Error as error:
                line_number += 1
                is_single_line = line_number == line_offset + reader.line_num
                fields = _split_line_leniently(current_line, self.separator) if is_single_line else None
                if fields is None:
                    raise InputError(f"The quotes from line {line_number} onward are unbalanced ({error}).") from error
                yield line_number, fields

    def _check_memory(self, factor: float) -> None:
        """Raise if `factor` times the estimated peak memory of `read_rows` exceeds the available memory."""
        data = self.text.data
        if not fits_in_memory(int(len(data) * (_PEAK_PER_BYTE + _PEAK_PER_FIELD + _PEAK_PER_LINE))):
            line_count = data.count(b"\n")
            field_count = line_count + data.count(self.separator.encode())
            peak_bytes = _PEAK_PER_BYTE * len(data) + _PEAK_PER_FIELD * field_count + _PEAK_PER_LINE * line_count
            check_reading_memory(int(factor * peak_bytes))

    def read_rows(self, line_offset: int) -> ListColumn:
        self._check_memory(1)
        can_split_directly = b'"' not in self.text.data and self.separator != WHOLE_LINE
        lines = self._read_arrow_table(line_offset, 1, _UNIT_SEPARATOR) if can_split_directly else None
        if lines is None:
            return _encode_records(record for _, record in self._iterate_records(line_offset))
        if self.separator == SPACE:
            fields = pc.utf8_split_whitespace(lines[0])
        else:
            fields = pc.split_pattern(lines[0], self.separator)
        return ListColumn.from_arrow(fields, encode_text).drop_blank_rows()

    def read_columns(
        self, line_offset: int, column_count: int, required_indices: Collection[int] | None = None
    ) -> list[ColumnLike]:
        self._check_memory(_PEAK_FRACTION_FOR_COLUMNS)
        width = max((row.padded_width for row in self.head_rows if row.line_number > line_offset), default=column_count)
        if (
            column_count <= width < _ARROW_COLUMN_LIMIT
            and self.separator not in (SPACE, WHOLE_LINE)
            and self._has_regular_quoting()
        ):
            table = self._read_arrow_table(line_offset, width, self.separator)
            if table is not None and not any(len(encode_text(extra).values) for extra in table.columns[column_count:]):
                indices = range(column_count) if required_indices is None else {0, *required_indices}
                return _encode_columns(table.columns[:column_count], indices)
        return super().read_columns(line_offset, column_count)

    def _has_regular_quoting(self) -> bool:
        """Return whether quotes enclose only whole fields, or open no field. Arrow silently misparses other quotes."""
        text = self.text
        if b'"' not in text.data:
            return True
        if not text.encoding.startswith("utf-8") and b"\0" in text.data[:4096]:
            return False
        data = np.frombuffer(text.data, np.uint8, offset=3 if text.data.startswith(b"\xef\xbb\xbf") else 0)
        is_boundary = np.zeros(256, bool)
        is_boundary[[ord(self.separator), ord("\r"), ord("\n")]] = True
        quote_count = 0
        are_at_boundaries = True
        may_open_field = False
        for start, stop in split_range(len(data), 2**20):
            quote_indices = np.flatnonzero(data[start:stop] == _QUOTE) + start
            previous_bytes = data.take(quote_indices - 1, mode="clip")
            # The byte before each opening quote, and the byte after each closing quote.
            outer_bytes = data.take(
                quote_indices + 2 * ((np.arange(len(quote_indices)) + quote_count) % 2) - 1, mode="clip"
            )
            are_at_boundaries &= bool(np.all(is_boundary[outer_bytes] | (outer_bytes == _QUOTE)))
            may_open_field |= bool(
                np.any(is_boundary[previous_bytes] | (previous_bytes == _QUOTE) | (previous_bytes == ord(SPACE)))
            )
            quote_count += len(quote_indices)
        return (are_at_boundaries and quote_count % 2 == 0) or not may_open_field

    def _read_arrow_table(self, line_offset: int, column_count: int, separator: str) -> pa.Table | None:
        """Parse the rows after `line_offset` into exactly `column_count` fields, split at `separator`, with Arrow.

        Arrow is faster than the `csv` module. Return None on a parsing or decoding error, so that the `csv` module
        handles or reports the error.
        """
        names = [str(index) for index in range(column_count)]
        encoding = self.text.encoding.removesuffix("-sig")
        try:
            return arrow_csv.read_csv(
                pa.BufferReader(self.text.data),
                arrow_csv.ReadOptions(column_names=names, skip_rows=line_offset, encoding=encoding, block_size=2**22),
                arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=self.text.data.find(b'"', 2**16) >= 0),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid, UnicodeError:
            return None


def _split_line_leniently(line: str, separator: str) -> list[str] | None:
    """Split `line` at `separator`, allowing text after a closing quote. Return None if the quotes are unbalanced.

    Quotes that do not enclose a whole field are part of the field.

    >>> _split_line_leniently('"Best" tea,"jam, red" ', ",")
    ['"Best" tea', 'jam, red']
    """
    delimiter = re.escape(separator)
    fields = re.findall(rf' *(?:"((?:[^"]|"")*)" *|([^{delimiter}]*)){delimiter}', line.rstrip("\r\n") + separator)
    if any(unquoted.startswith('"') and unquoted.count('"') % 2 for _, unquoted in fields):
        return None
    return [unquoted or quoted.replace('""', '"') for quoted, unquoted in fields]


def _encode_records(records: Iterable[list[str]]) -> ListColumn:
    """Dictionary-encode the variable-length `records`, and drop blank records."""
    lengths: list[int] = []
    chunks = []
    records = iter(records)
    while batch := list(islice(records, _RECORD_BATCH_SIZE)):
        lengths += map(len, batch)
        chunks.append(pa.array(list(chain.from_iterable(batch)), pa.string()))
    fields = encode_text(pa.chunked_array(chunks, pa.string()))
    return ListColumn(compute_offsets(np.array(lengths, np.int64)), fields).drop_blank_rows()


def _encode_columns(columns: list[ColumnLike], indices: Collection[int]) -> list[ColumnLike]:
    """Dictionary-encode the `columns` at `indices`, which include 0, and drop blank rows.

    Only a row with an empty first field can be blank. If such a row exists, all columns are encoded.
    """
    for index, column in zip(indices, map_tasks(encode_text, [columns[index] for index in indices]), strict=True):
        columns[index] = column
    if columns[0].codes.min(initial=0) >= 0:
        return columns
    columns = [column if index in indices else encode_text(column) for index, column in enumerate(columns)]
    is_nonblank = np.logical_or.reduce([column.codes >= 0 for column in columns])
    return [column.take(is_nonblank) for column in columns]
