"""Infers the description and the column types that all files of a scan share."""

from dataclasses import replace

import pyarrow as pa

from rulemine._core.description import Description
from rulemine._core.frames import is_arrow_list_type
from rulemine._ingest.contents import Contents, convert_read_errors, prefix_file_errors
from rulemine._ingest.formats import columnar
from rulemine._ingest.formats.delimited import DelimitedRows
from rulemine._ingest.formats.registry import parse_contents
from rulemine._ingest.options import ReadOptions
from rulemine._ingest.partitioning import ScanFile, read_sample
from rulemine._ingest.pipeline import PartitionValues, describe_source
from rulemine._ingest.table import HEAD_ROWS
from rulemine._ingest.text import Text
from rulemine._ingest.values import is_boolean_value
from rulemine._utils.messages import format_option
from rulemine.errors import InputError

_MAX_SAMPLED_FILES = 100


def infer_scan_description(files: list[ScanFile], options: ReadOptions) -> Description:
    """Infer one description for all `files` with `options`: from the text files, if any, else from a Parquet file."""
    partition_values = _select_partition_values(files)
    text_files = [file for file in files if not file.is_parquet and file.size]
    if not text_files:
        return _describe_parquet_file(max(files, key=lambda file: file.size), options, partition_values)
    description = _describe_text_files(text_files, options, partition_values)
    if description.titles and not description.header and len(text_files) > 1:
        raise InputError(
            "The files have no header, and one appears to begin with a title.",
            f"Specify the number of lines before the data of each file with {format_option('skip_rows')}.",
        )
    return description


def _select_partition_values(files: list[ScanFile]) -> PartitionValues:
    """Return one value of each partition column of `files`, preferring values that are neither boolean nor null."""
    columns = {name: [file.partition_values[name] for file in files] for name in files[0].partition_values}
    return {
        name: min(values, key=lambda value: is_boolean_value(value) or value is None)
        for name, values in columns.items()
    }


def _concatenate_samples(files: list[ScanFile], options: ReadOptions) -> Contents:
    """Concatenate samples of `files` as UTF-8 text, until `HEAD_ROWS` lines or `_MAX_SAMPLED_FILES` files are read.

    `options.encoding` and `options.skip_rows` apply to each sample. If all samples have the same first line, that line
    is included only once.
    """
    samples: list[list[str]] = []
    for file in files[:_MAX_SAMPLED_FILES]:
        with prefix_file_errors(file.path):
            contents = read_sample(file)
            text = Text(contents.data, options.encoding, options.skip_rows)
            lines = [line.rstrip("\r\n") + "\n" for line in text.iterate_lines(text.skipped_line_count) if line.strip()]
        if lines:
            samples.append(lines)
        if sum(map(len, samples)) >= HEAD_ROWS:
            break
    header_count = 1 if len({lines[0] for lines in samples}) == 1 else 0
    data = "".join(line for index, lines in enumerate(samples) for line in lines[header_count if index else 0 :])
    return Contents(data.encode(), contents.extension)


def _describe_text_files(files: list[ScanFile], options: ReadOptions, partition_values: PartitionValues) -> Description:
    """Infer the description from the largest of `files`, with `options` and the columns in `partition_values`.

    If that file has fewer than `HEAD_ROWS` lines, and has no header or is ambiguous, the other files are sampled too.
    """
    largest_file = max(files, key=lambda file: file.size)
    with prefix_file_errors(largest_file.path):
        sample = read_sample(largest_file)
        is_sample_sufficient = len(files) == 1 or sample.data.count(b"\n") >= HEAD_ROWS
        source = None
        try:
            source = parse_contents(sample, options)
            description, _ = describe_source(source, options, partition_values)
            if is_sample_sufficient or description.header or description.separator is None:
                return description
        except InputError as error:
            if is_sample_sufficient or not (isinstance(source, DelimitedRows) or error.option == "separator"):
                raise
    sample = _concatenate_samples(files, options)
    options = replace(options, encoding=None, skip_rows=None if options.skip_rows is None else 0)  # already applied
    with prefix_file_errors(f"{files[0].path} and the files after it"):
        return describe_source(parse_contents(sample, options), options, partition_values)[0]


def _describe_parquet_file(file: ScanFile, options: ReadOptions, partition_values: PartitionValues) -> Description:
    with prefix_file_errors(file.path), convert_read_errors(), file.open_stream() as stream:
        return describe_source(columnar.read_parquet_head(columnar.open_parquet(stream)), options, partition_values)[0]


def _normalize_arrow_type(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type` without dictionary encoding, and with one representation each for lists and strings."""
    if pa.types.is_dictionary(data_type):
        return _normalize_arrow_type(data_type.value_type)
    if is_arrow_list_type(data_type):
        return pa.large_list(_normalize_arrow_type(data_type.value_type))
    return pa.string() if pa.types.is_large_string(data_type) or pa.types.is_string_view(data_type) else data_type


def unify_column_types(schemas: dict[str, pa.Schema], description: Description) -> dict[str, pa.DataType]:
    """Return a common type for each key or item column of `description` whose type differs between `schemas`.

    `schemas` is keyed by path.
    """
    column_types = {}
    for name in [*description.items, *(description.keys if description.layout == "long" else ())]:
        path_by_type = {
            _normalize_arrow_type(schema.field(name).type): path
            for path, schema in schemas.items()
            if name in schema.names
        }
        if len(path_by_type) < 2:
            continue
        try:
            column_schemas = [pa.schema({name: data_type}) for data_type in path_by_type]
            unified_schema = pa.unify_schemas(column_schemas, promote_options="permissive")
        except pa.ArrowException as error:
            conflict = ", but ".join(f"{data_type} in {path}" for data_type, path in path_by_type.items())
            raise InputError(f"Column {name!r} is {conflict}.", "Use the same type in all files.") from error
        column_types[name] = unified_schema.field(name).type
    return column_types
