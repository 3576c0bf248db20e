"""Helpers that several subcommands share. The site file is imported on use, as it loads Hydra."""

import logging
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from samrpo.errors import UserError
from samrpo.runs import DEFAULT_RESULTS_DIR
from samrpo.runs.damage import find_damage
from samrpo.runs.folder import RunFolder, find_runs
from samrpo.storage import atomic, scratch, sha256_of


def split_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split a command's positional arguments into names or paths, and overrides."""
    names = []
    overrides = []
    for word in words:
        looks_like_override = "=" in word or word.startswith("~")
        if looks_like_override and not os.path.lexists(word):
            overrides.append(word)
        else:
            names.append(word)
    return names, overrides


def terminal_width() -> int | None:
    """Return the columns of the terminal that standard output goes to, if it goes to one."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def print_site(overrides: Sequence[str] | None = None) -> None:
    """Print the site file's path, if there is one. Given `overrides`, add the experiment that it would choose."""
    from samrpo.experiments.settings.overrides import values_set_by
    from samrpo.experiments.settings.site_file import load_site

    site = load_site()
    if not site.path:
        return
    line = f"Site file: {site.path}"
    if overrides is not None:
        for choice in site.choices(values_set_by(overrides)):
            if choice.startswith("experiment="):
                line += f", with {choice}"
    print(line, file=sys.stderr)


def default_results_dir() -> Path:
    """Return the site file's results folder, and say where it came from. Without one, return the default."""
    from samrpo.experiments.settings.site_file import load_site

    chosen = load_site().values.get("results_dir")
    if chosen:
        print_site()
    return Path(chosen or DEFAULT_RESULTS_DIR)


def check_results_dir(results: Path) -> None:
    """Raise if the folder is missing, unless it is the default one, which does not exist before the first run."""
    if not results.is_dir() and results != Path(DEFAULT_RESULTS_DIR):
        raise UserError(f"There is no folder {results}. Give your runs' results_dir with --results.")


def runs_in(folder: Path) -> list[RunFolder]:
    """Return the runs at or under a path, and none if it is not a folder."""
    return list(find_runs(folder)) if folder.is_dir() else []


def find_named(target: str | None, results: Path | None) -> list[RunFolder]:
    """Return the runs that `target` names, by path, folder name or id. None names every run in the results folder."""
    if target and Path(target).is_dir():
        found = runs_in(Path(target).resolve())
    else:
        results = results or default_results_dir()
        found = [run for run in runs_in(results.resolve()) if target is None or run.matches_name(target)]
    if not found:
        problem = f"{target} is not a run" if target else f"There are no runs in {results}"
        raise UserError(f"{problem}. `samrpo status` lists them; --results says where.")
    return found


def find_readable(target: str, results: Path | None) -> RunFolder:
    """Return the one run that `target` names. Raise if it is damaged, and warn if it has not finished."""
    run, *others = find_named(target, results)
    if others:
        raise UserError(f"{target} holds {len(others) + 1} runs. Name one.")
    damage = find_damage(run)
    if damage:
        raise UserError(damage[0])
    status = run.status()
    if status != "complete":
        print(f"warning: {run.path.name} is {status}, at step {run.metrics.steps()}.", file=sys.stderr)
    return run


def check_out(out: Path, own_file: str) -> None:
    """Raise unless `out` is new, or empty, or has the file by which this command knows its own folders."""
    is_free = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    if not is_free and not (out / own_file).exists():
        raise UserError(f"{out} is not an empty folder. Give --out a new one.")


@contextmanager
def writing_once(out: Path) -> Iterator[Path]:
    """Yield a folder to fill, which then becomes `out`. If that has files already, they must be the same ones."""
    target = out.resolve()
    if not (target.exists() and any(target.iterdir())):
        with atomic(target) as draft:
            draft.mkdir()
            yield draft
        return

    with scratch(target.parent) as draft:
        yield draft
        if _hashes(draft) != _hashes(target):
            raise UserError(f"{out} holds other files than these, and is left as it is. Give --out a new folder.")


def _hashes(folder: Path) -> dict[Path, str]:
    return {file.relative_to(folder): sha256_of(file) for file in folder.rglob("*") if file.is_file()}


def print_errors(errors: Sequence[object]) -> int:
    """Print each error, and return the exit status: 1 if there are any."""
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    return 1 if errors else 0


def show_warnings() -> None:
    logging.basicConfig(format="warning: %(message)s")
