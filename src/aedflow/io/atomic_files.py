"""Write files atomically, hash and verify their content, and lock them."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from aedflow.errors import InputError
from aedflow.io import checksums
from aedflow.io.ownership import require_ownership

HASH_BLOCK_BYTES = 2**16
FORMAT_VERSION = 3


def make_damage_error(path: Path) -> InputError:
    """Build the error that reports `path` as damaged."""
    return InputError(f"{path} is damaged; the next run makes it again")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:12]}.{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb") as stream:
            os.fsync(stream.fileno())  # network file systems report a full disk only here
        if path.exists():
            require_ownership(path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_format_version(record: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return `record`, or raise InputError if its format is newer than this release's."""
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path}: written by a newer aedflow; upgrade to read it")
    return record


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_json(path: Path, record: dict[str, Any]) -> None:
    """Write `record` atomically, with the format version and a checksum."""
    write_bytes(path, checksums.encode_json({"format_version": FORMAT_VERSION, **record}))


def read_json(path: Path) -> dict[str, Any]:
    """Read a record. Raise InputError if it is damaged or has a newer format."""
    try:
        record = _decode_record(path.read_bytes())
    except ValueError:
        raise make_damage_error(path) from None
    return check_format_version(record, path)


def _decode_record(content: bytes) -> dict[str, Any]:
    record = checksums.decode_json(content)
    version = record.get("format_version")
    if not isinstance(version, int):
        raise ValueError("no format_version")
    if 1 < version <= FORMAT_VERSION and not checksums.has_checksum(content.rstrip(), ".json"):
        raise ValueError("no checksum")  # only format 1 had none
    return record


def is_intact(path: Path) -> bool:
    """Return whether a JSON, Parquet or NumPy file exists and decodes with valid checksums."""
    decoders = {".parquet": checksums.decode_parquet, ".npz": checksums.check_zip}
    try:
        decoders.get(path.suffix, _decode_record)(path.read_bytes())
    except (FileNotFoundError, ValueError):  # any other OSError is an I/O failure, not damage
        return False
    return True


def is_verified(path: Path) -> bool:
    """Return whether `path` is intact and embeds a checksum that covers every byte."""
    return checksums.has_checksum(path.read_bytes(), path.suffix) and is_intact(path)


def compute_cache_key(*determinants: Any) -> str:
    """Return a short hash of the JSON values that determine a result."""
    return hashlib.sha256(json.dumps(determinants, sort_keys=True).encode()).hexdigest()[:16]


def compute_file_hash(path: Path | str) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    digest = hashlib.sha256()
    # A study has tens of thousands of small files, for which pathlib and the buffer that
    # hashlib.file_digest zeroes take longer than the hash.
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
        while block := stream.read(HASH_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def acquire_file_lock(lock_path: Path, timeout: float) -> Iterator[bool]:
    """Acquire `lock_path`, and yield False if that takes more than `timeout` seconds.

    Locks only prevent duplicate work, since all writes are atomic. So this yields True without
    locking if the file system does not support `flock`. A marker file is no substitute there: a
    killed job would leave it behind, and later jobs would wait for it.
    """
    with ExitStack() as stack:
        is_acquired = True
        with suppress(OSError, NotImplementedError):
            try:
                stack.enter_context(FileLock(lock_path, timeout=timeout, fallback_to_soft=False))
            except TimeoutError:
                is_acquired = False
        yield is_acquired
