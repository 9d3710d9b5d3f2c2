"""Put the simulated cohort in a folder, without harm to anything that is there."""

from pathlib import Path
from typing import get_args

from threadpoolctl import threadpool_limits

from neuroplex import __version__
from neuroplex.errors import InputError
from neuroplex.pipeline.workers import Watcher, worker_threads
from neuroplex.simulate.cohort import PanelName, simulate_cohort

# Empty while the cohort is being written, then the version that wrote it and any panel but the default.
MARKER = ".neuroplex-demo"


def prepare_demo(folder: Path, *, panel: PanelName = "cortex", workers: int | None, watcher: Watcher) -> Path:
    """Simulate the cohort, unless it is there already, and return its study file."""
    marker, study_path = folder / MARKER, folder / "study.toml"
    if panel not in get_args(PanelName):
        raise InputError(f"There is no demo panel {panel!r}. Choose {' or '.join(get_args(PanelName))}.")
    stamp = __version__ if panel == "cortex" else f"{__version__} {panel}"
    try:
        if not marker.exists():
            if folder.exists() and any(folder.iterdir()):
                raise InputError(f"{folder} holds files that are not the demo's. Name a new or empty folder.")
            folder.mkdir(parents=True, exist_ok=True)
        elif marker.read_text() == stamp and study_path.exists():
            return study_path
        elif marker.read_text() and marker.read_text().split()[1:] != stamp.split()[1:]:
            raise InputError(f"{folder} holds the demo of another panel. Name a new or empty folder.")
        marker.write_text("")
        watcher.stage_started("simulation")
        with worker_threads(workers, watcher) as run, threadpool_limits(1):
            study_path = simulate_cohort(folder, panel=panel, run=run)
        marker.write_text(stamp)
    except OSError as error:
        raise InputError(f"Cannot write the demo to {folder}: {error.strerror}. Name another folder.") from None
    watcher.stage_finished("simulation", "done")
    return study_path
