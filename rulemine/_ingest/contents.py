"""Reads and decompresses the bytes of a local file, a URL or a stream."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, TypeIs
lazy from urllib.request import urlopen
lazy from zipfile import ZipFile

import fsspec
from fsspec.compression import compr
from fsspec.utils import infer_compression

from rulemine._utils.memory import check_reading_memory, convert_memory_error, make_reading_memory_error
from rulemine._utils.messages import format_values, prefix_errors, redact_url
from rulemine._utils.types import FilePath
from rulemine.errors import InputError

type PathOrStream = FilePath | IO[Any]

_HTTP_TIMEOUT_SECONDS = 60
_CHUNK_SIZE = 2**24


class Contents(NamedTuple):
    """The decompressed bytes of a file, and its extension as `get_extension` returns it."""

    data: bytes
    extension: str


def _is_stream(path: PathOrStream) -> TypeIs[IO[Any]]:
    return hasattr(path, "read")


def _get_display_name(path: PathOrStream) -> str:
    if _is_stream(path):
        return str(getattr(path, "name", "the stream"))
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file path or a stream, not {type(path).__name__}.")
    return "standard input" if path == "-" else os.fspath(path)


def get_extension(filename: str) -> str:
    """Return the extension of `filename` in lower case, ignoring a compression suffix.

    >>> get_extension("sales.xlsx.CSV.gz")
    '.csv'
    """
    path = PurePosixPath(filename.lower())
    return PurePosixPath(path.stem).suffix if infer_compression(path.name) else path.suffix


@contextmanager
def prefix_file_errors(path: PathOrStream) -> Iterator[None]:
    """Prefix each `InputError` in the block with the name of `path`, and convert `MemoryError` to `InputError`."""
    with prefix_errors(_get_display_name(path)), convert_memory_error(make_reading_memory_error):
        yield


@contextmanager
def convert_read_errors() -> Iterator[None]:
    """Convert the exceptions of file systems and decompressors to `InputError`."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # each decompressor and file system defines its own exception types
        reason = "No such file" if isinstance(error, FileNotFoundError) else getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the file: {reason}.") from error


def _read_stream(stream: IO[bytes]) -> bytes:
    """Read `stream` in chunks, and raise as soon as twice the size read so far exceeds the available memory."""
    buffer = io.BytesIO()
    while chunk := stream.read(_CHUNK_SIZE):
        buffer.write(chunk)
        check_reading_memory(2 * buffer.tell())
    return buffer.getvalue()


def _extract_single_member(data: bytes) -> Contents:
    """Return the contents of the only file in the ZIP archive `data`, ignoring hidden files and macOS metadata."""
    with ZipFile(io.BytesIO(data)) as archive:
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
        names = [name for name in names if not (name.startswith("__MACOSX/") or PurePosixPath(name).name[0] == ".")]
        if not names:
            raise InputError("The archive contains no file.")
        if len(names) > 1:
            raise InputError(
                f"The archive contains {len(names):,} files: {format_values(names)}.",
                "Extract it, or select one member with a path of the form zip://MEMBER::ARCHIVE.zip.",
            )
        with archive.open(names[0]) as stream:
            return decompress_contents(_read_stream(stream), names[0])


def decompress_contents(data: bytes, filename: str) -> Contents:
    """Decompress `data` with the codec that the suffix of `filename` indicates, if any."""
    compression = infer_compression(filename.lower())
    if compression == "zip":
        return _extract_single_member(data)
    if compression is not None:
        with compr[compression](io.BytesIO(data), mode="rb") as stream:
            data = _read_stream(stream)
    return Contents(data, get_extension(filename))


def _fetch_bytes(path: str) -> bytes:
    if os.path.isdir(path):
        raise OSError(0, "The path is a directory; use scan_transactions to read a directory")
    if os.path.exists(path):  # may be a pipe, in which fsspec would try to seek
        check_reading_memory(os.path.getsize(path))
        return Path(path).read_bytes()
    if path.startswith(("http://", "https://")):  # fsspec needs additional packages for HTTP
        with urlopen(path, timeout=_HTTP_TIMEOUT_SECONDS) as response:
            data = _read_stream(response)
            if response.length:  # read(size) does not raise on a truncated response
                raise OSError(0, f"The connection closed {response.length:,} bytes before the end")
            return data
    if "*" in path:
        raise OSError(0, "The path is a glob pattern; use scan_transactions to read several files")
    with fsspec.open(path, expand=False) as stream:
        return _read_stream(stream)


def read_contents(path: PathOrStream) -> Contents:
    """Read `path` completely. Files and URLs are decompressed; streams and standard input ("-") are not."""
    name = redact_url(_get_display_name(path))
    with convert_read_errors():
        if _is_stream(path):
            data = path.read()
            return Contents(data.encode() if isinstance(data, str) else data, get_extension(name))
        if path == "-":
            return Contents(_read_stream(sys.stdin.buffer), get_extension(name))
        return decompress_contents(_fetch_bytes(os.fspath(path)), name.partition("::")[0] if "://" in name else name)
