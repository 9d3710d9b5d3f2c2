"""Make sure that a results folder can be written without harm to inputs, other files or another run."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from neuroplex.errors import InputError
from neuroplex.results import Results, StageFolder

OUR_NAMES = ("sections", "stages", "cohort", "report.html", "qc.json")


def check_destination(folder: Path, inputs: Iterable[Path], *, study_folder: Path, needed_bytes: int) -> None:
    """Raise `InputError`, before anything is written, if results do not belong in `folder`."""
    real = folder.resolve()
    for path in inputs:
        source = path.resolve()
        if source.is_relative_to(real) or (real.is_relative_to(source) and source != study_folder.resolve()):
            raise InputError(
                f"The results folder {folder} and the input {path} lie one inside the other, and inputs are never "
                "written to. Choose another folder with --out."
            )
    existing = next(place for place in (real, *real.parents) if place.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, so {folder} cannot be the results folder. Choose another with --out.")
    if Results(folder).manifest_path.exists():
        Results.open(folder)
    elif taken := [name for name in OUR_NAMES if (folder / name).exists()]:
        raise InputError(
            f"{folder} already holds {', '.join(taken)}, which neuroplex did not write and would replace. "
            "Choose an empty folder with --out."
        )
    free_bytes = shutil.disk_usage(existing).free
    # The estimate is before compression, which seldom saves more than two thirds.
    if free_bytes < needed_bytes / 3:
        raise InputError(
            f"The results need up to {needed_bytes / 1e9:.1f} GB, but {existing} has {free_bytes / 1e9:.1f} GB free. "
            "Free some space, or choose another disk with --out."
        )


@contextmanager
def locked(places: Iterable[StageFolder]) -> Iterator[None]:
    """Keep other runs out of these folders. The system lets go of a lock when its process dies."""
    with ExitStack() as held:
        for place in places:
            try:
                place.folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(place.folder / ".lock", timeout=0))
            except Timeout:
                raise InputError(f"Another neuroplex run is writing to {place.folder}. Wait for it to end.") from None
            except OSError as error:
                raise InputError(
                    f"Cannot write to {place.folder}: {error.strerror}. Choose another with --out."
                ) from None
        yield
