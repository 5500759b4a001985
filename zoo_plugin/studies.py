"""Getting an Optuna study's file ready for the zoo."""

import time
from pathlib import Path

_SQLITE = "sqlite:///"
#: A process holds the journal's lock for one write, which takes far less than this.
_LOCK_SECONDS = 1.0


def _remove_dangling_lock(journal: Path) -> None:
    """Optuna's lock is a link to the journal. One made from a relative path points nowhere, and then it never expires."""
    lock = journal.with_name(f"{journal.name}.lock")
    deadline = time.monotonic() + _LOCK_SECONDS
    while lock.is_symlink() and not lock.exists():
        if time.monotonic() > deadline:
            lock.unlink(missing_ok=True)
        time.sleep(0.01)


def prepare_storage(storage: str) -> str:
    """The storage to open in place of ``storage``. If it is a file, its folder is made."""
    if storage.startswith(_SQLITE):
        Path(storage.removeprefix(_SQLITE)).parent.mkdir(parents=True, exist_ok=True)
    if not storage.endswith(".log"):
        return storage
    journal = Path(storage).absolute()
    journal.parent.mkdir(parents=True, exist_ok=True)
    _remove_dangling_lock(journal)
    return str(journal)
