"""One writer at a time in a folder, and temporary folders that a lock marks as in use."""

import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nasdsl.errors import SearchError, UsageError

LOCK, LEASE = "run.lock", "run.lease"
LEASE_SECONDS = 20.0
NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
SCRATCH_PREFIX = "nasdsl-scratch-"


class FolderBusyError(UsageError):
    pass


@contextmanager
def locked(folder: Path, wait: float = 1.0) -> Iterator[None]:
    """The lock ends with its holder, however that dies."""
    try:
        lock = _acquire(folder, wait)
    except TimeoutError:
        raise FolderBusyError(
            f"Another search or export is at work in {folder}. Wait for it, or use another --out. "
            "`nasdsl results` and `nasdsl report` can read it meanwhile."
        ) from None
    except OSError as error:
        raise SearchError(f"Cannot write to {folder}: {error.strerror or error}.") from error
    try:
        yield
    finally:
        lock.release()


def _acquire(folder: Path, wait: float) -> Any:
    from filelock import FileLock, SoftFileLease  # It imports asyncio, which takes a while.

    try:
        lock: Any = FileLock(folder / LOCK, timeout=wait, fallback_to_soft=False)
        lock.acquire()
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        # As on some network drives. A lease that its holder no longer renews can be taken over.
        lock = SoftFileLease(folder / LEASE, lease_duration=LEASE_SECONDS)
        lock.acquire(timeout=wait and wait + 1.2 * LEASE_SECONDS)
    return lock


def is_locked(folder: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - (folder / LEASE).stat().st_mtime < 3 * LEASE_SECONDS
    if not (folder / LOCK).exists() or not os.access(folder / LOCK, os.W_OK):
        return False
    with suppress(UsageError), locked(folder, wait=0):
        return False
    return True


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. Those that killed searches left behind are removed on the way."""
    for marker in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*/claimed"):
        with suppress(SearchError, OSError):  # Its owner may be removing it just now.
            if not is_locked(marker.parent):
                _remove(marker.parent)
    folder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX))
    try:
        with locked(folder):
            (folder / "claimed").touch()
            yield folder
    finally:
        _remove(folder)


def _remove(folder: Path) -> None:
    """Windows keeps a file while it is mapped, so what is left stays marked for a later sweep."""
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        (folder / "claimed").touch()
