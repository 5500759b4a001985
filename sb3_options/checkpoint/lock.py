"""One run to a folder. The operating system frees the lock when its process dies, however that happens."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar
from weakref import WeakValueDictionary

from filelock import FileLock, Timeout


class FolderLock:
    """Takes ``folder`` or raises.

    :param in_use: Whether the holder still needs it. If not, a later run in the same process takes it over.
    """

    _held: ClassVar["WeakValueDictionary[Path, FolderLock]"] = WeakValueDictionary()

    def __init__(self, folder: Path, in_use: Callable[[], bool]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._in_use = in_use
        self._lock: FileLock | None = None
        earlier = self._held.get(folder.resolve())
        if earlier is not None and earlier._lock is not None and not earlier._in_use():
            self._lock, earlier._lock = earlier._lock, None
        else:
            lock = FileLock(folder / "lock", blocking=False, thread_local=False)
            try:
                lock.acquire()
            except Timeout:
                raise ValueError(f"Another run is using {folder}. Stop it, or give this run a folder of its own.") from None
            self._lock = lock
        self._held[folder.resolve()] = self

    def release(self) -> None:
        if self._lock is not None:
            self._lock.release()
            self._lock = None

    @classmethod
    def is_held(cls, folder: Path) -> bool:
        try:
            cls(folder, in_use=lambda: False).release()
        except ValueError:
            return True
        return False
