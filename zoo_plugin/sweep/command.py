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
from zoo_plugin.sweep.changes import Comparer
from zoo_plugin.sweep.folders import RunFolder
from zoo_plugin.sweep.plan import Run, plan


def _state(run: Run, folder: RunFolder | None, comparer: Comparer) -> str:
    if folder is None:
        return "new"
    if not folder.finished:
        return f"at {folder.progress:.0%}"
    return "to be extended" if folder.allowed_changes(run, comparer).has_larger_total else "finished"


def _list(root: Path, runs: list[Run]) -> None:
    comparer = Comparer()
    for run, folder in zip(runs, folders.find(root, runs), strict=True):
        state = _state(run, folder, comparer)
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
    # Every worker of a study begins a trial, so there are no more workers than trials.
    runs = [run for run in plan(args) if run.trials is None or run.seed - args.first_seed < run.trials]
    root = args.log_folder.resolve()
    if args.dry_run:
        _list(root, runs)
        return
    if args.slurm is not None:
        # Importing submitit closes every logging handler in the process.
        from zoo_plugin.sweep import slurm

        settings = slurm.parameters(args.slurm)
    claimed = folders.claim(root, runs)
    waiting = [folder for folder in claimed if not folder.finished]
    finished = set(claimed) - set(waiting)
    print(f"{len(runs)} run(s), of which {len(finished)} had finished already.", file=sys.stderr)

    def ended(folder: RunFolder) -> None:
        if folder.finished:
            finished.add(folder)
        outcome = (
            f"finished in {folder.path}" if folder.finished else f"FAILED, see {folder.output}: {_last_line(folder.output)}"
        )
        tqdm.write(f"[{len(finished)}/{len(claimed)}] {folder.run}: {outcome}", file=sys.stderr)

    with _progress_bar(claimed):
        if args.slurm is None:
            local.run_locally(waiting, args.jobs or 1, ended)
        else:
            slurm.run_on_slurm(waiting, root, settings, args.jobs, ended)
    if failed := sum(not folder.finished for folder in claimed):
        raise SystemExit(f"error: {failed} of {len(runs)} run(s) failed. The same command tries them again.")
