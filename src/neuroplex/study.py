"""The study file: which markers were stained in which cycle, and where each section's scans are."""

import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from neuroplex.markers import Role, known_marker, spelling_key
from neuroplex.settings import CellSettings, ImageSettings, Table


class Cycle(Table):
    markers: list[str]
    hosts: list[str] = []
    flat_field: str | None = None
    dark_field: str | None = None


class Section(Table):
    id: str
    donor: str = ""
    images: list[str] = []
    scene: PositiveInt | str | list[PositiveInt | str] | None = None
    island: PositiveInt | None = None
    pixel_size_um: PositiveFloat | list[PositiveFloat] | None = None
    landmarks: list[str] = []
    xenium: str | None = None
    xenium_alignment: str | None = None
    nuclei: str | None = None


class Comparison(Table):
    by: str
    reference: str | None = None
    covariates: list[str] = []


@dataclass(frozen=True)
class Channel:
    """One channel of the registered image."""

    name: str  # unique in the study: the marker as the user spelt it, with its cycle if it is a repeat
    marker: str  # the known marker's usual name, else the user's spelling without case or punctuation
    role: Role
    cycle: int  # from 1
    index_in_scan: int


class Study(Table):
    folder: Path  # where the study file is; not a key of the file
    name: str = "study"
    donors: str | None = None
    panel: str | None = None
    cycles: list[Cycle] = []
    sections: list[Section] = []
    roles: dict[str, Role] = {}
    compare: list[Comparison] = []
    image: ImageSettings = ImageSettings()
    cells: CellSettings = CellSettings()

    @cached_property
    def channels(self) -> list[Channel]:
        """Every channel of every cycle, in the order of the registered image."""
        roles = {spelling_key(name): role for name, role in self.roles.items()}
        channels: list[Channel] = []
        for number, cycle in enumerate(self.cycles, start=1):
            for index, spelling in enumerate(cycle.markers):
                known = known_marker(spelling)
                repeat = any(earlier.name.casefold() == spelling.casefold() for earlier in channels)
                name = f"{spelling}_c{number}" if repeat else spelling
                role = roles.get(spelling_key(spelling), known.role if known else "other")
                channels.append(Channel(name, known.name if known else spelling_key(spelling), role, number, index))
        return channels

    def path(self, relative: str) -> Path:
        """Where a path in the study file points."""
        return self.folder / Path(relative).expanduser()


def load_study(path: Path) -> Study:
    """Read and validate a study file. Raises `InputError`."""
    return Study(folder=path.absolute().parent, **tomllib.loads(path.read_text(encoding="utf-8-sig")))
