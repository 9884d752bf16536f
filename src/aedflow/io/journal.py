"""Journal a running job's finished relaxations, so that a restart repeats none of them."""

import logging
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from aedflow.io.checksums import decode_line, encode_line

logger = logging.getLogger(__name__)


def list_journal_files(result_path: Path) -> list[Path]:
    """Return the journal files of all processes that worked on `result_path`."""
    return sorted(result_path.parent.glob(f"{result_path.name}.*.journal"))


class Journal:
    """An append-only log of the partial results for `result_path`, one line each.

    Each process appends to its own file, so a requeued duplicate job cannot interleave writes.
    """

    def __init__(self, result_path: Path) -> None:
        self._result_path = result_path
        self._journal_path = result_path.with_name(
            f"{result_path.name}.{uuid.uuid4().hex[:8]}.journal"
        )
        self._has_directory = False
        self._records: dict[str, Any] = {}
        for path in list_journal_files(result_path):
            with suppress(FileNotFoundError):  # a duplicate job has just finished
                for line in path.read_bytes().splitlines():
                    try:
                        self._records |= decode_line(line)
                    except ValueError:  # includes a line truncated by a kill or a full disk
                        logger.warning(
                            "%s has a damaged line, whose result is computed again", path
                        )

    def get(self, key: str) -> Any:
        """Return the record stored under `key`, or None."""
        return self._records.get(key)

    def add(self, key: str, record: Any) -> None:
        """Append `record` under `key`."""
        self._records[key] = record
        if not self._has_directory:
            self._journal_path.parent.mkdir(parents=True, exist_ok=True)
            self._has_directory = True
        with self._journal_path.open("ab") as stream:
            stream.write(encode_line({key: record}))

    def discard(self) -> None:
        """Delete the journal files. Call this once the result is written."""
        for path in list_journal_files(self._result_path):
            path.unlink(missing_ok=True)
