"""The sweep from start to end: plan, claim folders, run, and tell how it went."""

import argparse
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from zoo_plugin.sweep import arguments, folders, local
from zoo_plugin.sweep.folders import RunFolder
from zoo_plugin.sweep.plan import Run, plan


def _list(root: Path, runs: list[Run]) -> None:
    for run, folder in zip(runs, folders.find(root, runs), strict=True):
        state = "new" if folder is None else "finished" if folder.finished else f"at {folder.progress:.0%}"
        print(f"{run}: {state}: {shlex.join([run.algo, *arguments.words(run.arguments)])}")
    print(f"{len(runs)} run(s).")


@contextmanager
def _progress_bar(claimed: list[RunFolder]) -> Iterator[None]:
    """On a terminal, the runs' summed progress."""
    done, layout = threading.Event(), "{percentage:3.0f}% |{bar}| {n:.1f} of {total} runs [{elapsed}<{remaining}]"

    def progress() -> float:
        return sum(folder.progress for folder in claimed)

    with tqdm(total=len(claimed), initial=progress(), bar_format=layout, smoothing=0, disable=None) as bar:

        def watch() -> None:
            while not bar.disable and not done.wait(2):
                bar.update(progress() - bar.n)

        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
            bar.update(progress() - bar.n)


def _last_line(file: Path) -> str:
    lines = file.read_text(errors="replace").strip().splitlines() if file.exists() else []
    return lines[-1] if lines else "it wrote nothing"


def sweep(args: argparse.Namespace) -> None:
    runs, root = plan(args), args.log_folder.resolve()
    if args.dry_run:
        _list(root, runs)
        return
    if args.slurm is not None:
        # Importing submitit closes every logging handler in the process.
        from zoo_plugin.sweep import slurm

        settings = slurm.parameters(args.slurm)
    claimed = folders.claim(root, runs)
    waiting = [folder for folder in claimed if not folder.finished]
    print(f"{len(runs)} run(s), of which {len(runs) - len(waiting)} had finished already.", file=sys.stderr)

    def ended(folder: RunFolder) -> None:
        count = f"[{sum(other.finished for other in claimed)}/{len(claimed)}]"
        outcome = (
            f"finished in {folder.path}" if folder.finished else f"FAILED, see {folder.output}: {_last_line(folder.output)}"
        )
        tqdm.write(f"{count} {folder.run}: {outcome}", file=sys.stderr)

    with _progress_bar(claimed):
        if args.slurm is None:
            local.run_locally(waiting, args.jobs or 1, ended)
        else:
            slurm.run_on_slurm(waiting, root, settings, args.jobs, ended)
    if failed := sum(not folder.finished for folder in claimed):
        raise SystemExit(f"error: {failed} of {len(runs)} run(s) failed. The same command tries them again.")
