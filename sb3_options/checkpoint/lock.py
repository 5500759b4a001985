"""One run to a folder. The operating system frees the lock when its process dies, however that happens."""

from pathlib import Path
from typing import ClassVar
from weakref import WeakValueDictionary

from filelock import FileLock, Timeout


class FolderLock:
    """Reserves ``folder`` for this process, or raises.

    Until ``in_use`` is set, a later lock in the same process takes the folder over. That is how the zoo hands a folder
    to the checkpoint, and why a run that failed before its first step does not block the next attempt.
    """

    _holders: ClassVar["WeakValueDictionary[Path, FolderLock]"] = WeakValueDictionary()

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.in_use = False
        self._lock: FileLock | None = None
        holder = self._holders.get(folder.resolve())
        if holder is not None and holder._lock is not None and not holder.in_use:
            self._lock, holder._lock = holder._lock, None
        else:
            lock = FileLock(folder / "lock", blocking=False, thread_local=False)
            try:
                lock.acquire()
            except Timeout:
                raise ValueError(f"Another run is using {folder}. Stop it, or give this run a folder of its own.") from None
            self._lock = lock
        self._holders[folder.resolve()] = self

    def close(self) -> None:
        if self._lock is not None:
            self._lock.release()
            self._lock = None

    @classmethod
    def is_held(cls, folder: Path) -> bool:
        try:
            cls(folder).close()
        except ValueError:
            return True
        return False
