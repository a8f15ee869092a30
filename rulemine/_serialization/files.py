"""Writes files atomically."""

import os
import re
import secrets
import shutil
import stat
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rulemine._utils.parallel import get_thread_count
from rulemine.errors import InputError
lazy from rulemine._utils.types import FilePath

_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}
_MAX_SYMLINKS = 40
_SECONDS_BETWEEN_SYNCS = 0.03


def _find_file_descriptor(path: Path) -> int | None:
    """Return the file descriptor that a `path` such as /dev/stdout refers to, following symlinks, or else None."""
    for _ in range(_MAX_SYMLINKS):
        name = os.path.abspath(path)
        if name in _STANDARD_STREAMS:
            return _STANDARD_STREAMS[name]
        if match := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", name):
            return int(match[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def check_writable(path: FilePath) -> None:
    target = Path(path).expanduser()
    if not target.absolute().parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no directory {target.parent}.", "Create it first.")
    # Replacing a file requires only write permission on its directory.
    is_writable = not target.is_file() or (os.access(target, os.W_OK) and target.stat().st_mode & 0o222)
    if not is_writable and _find_file_descriptor(target) is None:
        raise InputError(f"Cannot write {path}: it is read-only.", "Choose another name, or make the file writable.")


@contextmanager
def _sync_stream_to_disk(stream: BinaryIO) -> Iterator[None]:
    """Sync `stream` to disk when the block ends. A background thread also calls `fsync` during the block."""
    is_done = threading.Event()

    def sync_stream_periodically() -> None:
        while not is_done.wait(_SECONDS_BETWEEN_SYNCS):
            os.fsync(stream.fileno())

    sync_future = None
    with ThreadPoolExecutor(1) as pool:
        try:
            with suppress(RuntimeError):  # raised if no thread can start, as during interpreter shutdown
                sync_future = pool.submit(sync_stream_periodically) if get_thread_count() > 1 else None
            yield
        finally:
            is_done.set()
    if sync_future:
        sync_future.result()  # fsync reports a write error only once
    stream.flush()
    os.fsync(stream.fileno())


def _copy_access_rights(target: Path, temporary: Path) -> None:
    """Copy the owner, group, mode and access control list of `target` to `temporary`."""
    old, new = target.stat(), temporary.stat()
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        try:
            os.chown(temporary, old.st_uid, old.st_gid)
        except PermissionError as error:
            cause = f"Cannot replace {target}: its owner and group could not be preserved."
            raise InputError(cause, "Choose another name, or delete the file first.") from error
    with suppress(AttributeError, OSError):  # on Linux, the file may have inherited an ACL from its directory
        os.removexattr(temporary, "system.posix_acl_access")
    shutil.copystat(target, temporary)
    os.utime(temporary)


@contextmanager
def _replace_file_atomically(target: Path) -> Iterator[BinaryIO]:
    temporary = target.with_name(f".{secrets.token_hex(6)}.part")
    is_replacement = target.exists()
    opener = partial(os.open, mode=0o600 if is_replacement else 0o666)
    try:
        with open(temporary, "xb", opener=opener) as stream, _sync_stream_to_disk(stream):
            if is_replacement:
                _copy_access_rights(target, temporary)
            yield stream
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces the file at `path` only if the block ends without an error."""
    target = Path(path).expanduser()
    try:
        check_writable(path)
        if (descriptor := _find_file_descriptor(target)) is not None:  # preserves the descriptor's append mode
            with open(descriptor, "wb", closefd=False) as stream:
                yield stream
        elif target.exists() and not stat.S_ISREG(target.stat().st_mode):  # a device or a named pipe
            with target.open("wb") as stream:
                yield stream
        else:
            with _replace_file_atomically(target.resolve()) as temporary_stream:
                yield temporary_stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
