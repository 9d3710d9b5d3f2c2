"""Holds a scan's own channel names against the order of its cycle's markers."""

import json
import re
from collections.abc import Sequence

from neuroplex.errors import InputError
from neuroplex.io.scan import ScanHeader
from neuroplex.markers import known_marker, spelling_key
from neuroplex.study import Cycle, Study

_FILTER_NAME = re.compile(
    r"fitc|tritc|txred|texas|rhod|cy\d|[gryc]fp|mcherry|alexa|atto|opal|mono|bright|red|green|blue"
    r"|(?<!cd)[3-8]\d\d|^(c|ch|channel|w)?\d*$"
)
_MAX_WORDS = 12  # of a channel's name, which may be a whole light path


def is_filter_name(name: str) -> bool:
    """Microscopes usually name a channel for its filter or dye, which says nothing of the antibody."""
    return not known_marker(name) and bool(_FILTER_NAME.search(spelling_key(name)))


def check_channel_order(study: Study, cycle: int, header: ScanHeader) -> None:
    """Raises `InputError` if the scan names a channel for a marker that the cycle lists in another place."""
    markers, names = study.cycles[cycle - 1].markers, header.channel_names
    if len(names) != len(markers):
        return
    places = [_places(study, markers, name) for name in names]
    # A name that more channels bear than the panel has room for is that of a filter they share.
    places = [own if places.count(own) <= len(own) else [] for own in places]
    wrong = [at for at, own in enumerate(places) if own and at not in own]
    if not wrong:
        return
    order = json.dumps([markers[at] for at in _right_order(places)], ensure_ascii=False)
    cure = (
        f"Put the cycle's rows in the order {order}"
        if study.panel
        else f"Write `markers = {order}`{', with `hosts` to match' * bool(study.cycles[cycle - 1].hosts)}"
    )
    raise InputError(
        f"{header.path} calls channel {wrong[0] + 1} {names[wrong[0]]} (of {', '.join(names)}), but "
        f"{study.panel or 'the study file'} lists {markers[wrong[0]]} there. {cure}. "
        "If it is the scan's names that are wrong, set `ignore_channel_names = true` in the section."
    )


def _places(study: Study, markers: list[str], name: str) -> list[int]:
    """Where the panel lists the marker that a channel is named for, as in `Iba-1`, `GFAP AF488` or `ch0_DAPI`."""
    words = re.findall(r"[^\W_]+", name)[:_MAX_WORDS]
    for length in range(len(words), 0, -1):
        phrases = [" ".join(words[start : start + length]) for start in range(len(words) - length + 1)]
        meant = {_places_of_phrase(study, markers, phrase) for phrase in phrases if not is_filter_name(phrase)} - {()}
        if meant or known_marker(name):
            return list(meant.pop()) if len(meant) == 1 else []
    return []


def _places_of_phrase(study: Study, markers: list[str], phrase: str) -> tuple[int, ...]:
    *listed, named = study.channels_of([Cycle(markers=[*markers, phrase])])
    if named.role == "nuclear":
        return tuple(at for at, channel in enumerate(listed) if channel.role == "nuclear")
    # The spelling goes first, since a cycle may have two antibodies to one marker, such as AT8 and PHF1.
    spelt_alike = tuple(at for at, marker in enumerate(markers) if spelling_key(marker) == spelling_key(phrase))
    return spelt_alike or tuple(at for at, channel in enumerate(listed) if channel.marker == named.marker)


def _right_order(places: Sequence[list[int]]) -> list[int]:
    """For each channel, its marker's place in the panel. Markers that no channel is named for keep their order."""
    chosen = {at: at for at, own in enumerate(places) if at in own}
    for at, own in enumerate(places):
        if at not in chosen and (free := [place for place in own if place not in chosen.values()]):
            chosen[at] = free[0]
    rest = iter([place for place in range(len(places)) if place not in chosen.values()])
    return [chosen[at] if at in chosen else next(rest) for at in range(len(places))]
