"""What would weaken a study without stopping it: antibody order, unequal exposures, and batches that follow groups.

The rules of order come from two protocols for human brain: 4i after Xenium, stripped with β-mercaptoethanol, and
cyclic immunohistochemistry of glia, stripped by microwaving.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from neuroplex.io.scan import ScanHeader
from neuroplex.study import Channel, Study

_LAST_GOOD_CYCLE = {"NRGN": 1, "CNP": 1, "GAD1/2": 2, "IBA1": 2}
_HARD_TO_STRIP = {"APOE", "GS"}  # besides amyloid and tau
_CYCLES_THAT_DAPI_LASTS = 5
_HOST_ABBREVIATIONS = {"ms": "mouse", "rb": "rabbit", "gt": "goat", "ck": "chicken", "gp": "guinea pig"}
_BATCH_COLUMN = re.compile(r"batch|(?<![a-z])(slide|run|stain(ing)?)(?![a-z])", re.IGNORECASE)


def antibody_order_advice(study: Study) -> list[str]:
    """Needs only the panel."""
    return [*_fragile_late(study), *_stubborn_early(study), *_repeated_hosts(study), *_reference_stain(study)]


def _spelling(study: Study, channel: Channel) -> str:
    return study.cycles[channel.cycle - 1].markers[channel.index_in_scan]


def _is_hard_to_strip(channel: Channel) -> bool:
    return channel.role in ("amyloid", "tau") or channel.marker in _HARD_TO_STRIP


def _host(study: Study, channel: Channel) -> str:
    hosts = study.cycles[channel.cycle - 1].hosts
    host = hosts[channel.index_in_scan].strip().casefold() if hosts and channel.role != "nuclear" else ""
    host = re.sub(r"\s+(monoclonal|polyclonal|mab|pab|ig[gmy]).*", "", host)
    return "" if host in ("none", "-") else _HOST_ABBREVIATIONS.get(host, host)


def _first_uses(study: Study) -> list[Channel]:
    return list({channel.marker: channel for channel in reversed(study.channels)}.values())[::-1]


def _fragile_late(study: Study) -> Iterator[str]:
    for channel in _first_uses(study):
        last_good = _LAST_GOOD_CYCLE.get(channel.marker, channel.cycle)
        if channel.cycle > last_good:
            aside = " If you strip by microwaving, leave it: it is then hard to strip." * (channel.marker == "IBA1")
            yield (
                f"{_spelling(study, channel)} is in cycle {channel.cycle}, but its epitope is fragile and stains worse "
                f"after stripping. Move it to cycle {'1' if last_good == 1 else '1 or 2'}.{aside}"
            )


def _stubborn_early(study: Study) -> Iterator[str]:
    for channel in filter(_is_hard_to_strip, _first_uses(study)):
        later = [other for other in _first_uses(study) if other.cycle > channel.cycle and other.role != "nuclear"]
        if channel.cycle <= len(study.cycles) / 2 and not all(map(_is_hard_to_strip, later)):
            yield (
                f"{_spelling(study, channel)} is in cycle {channel.cycle} of {len(study.cycles)}, but is hard to strip "
                "and may show in the cycles after it. Move it to one of the last cycles."
            )


def _repeated_hosts(study: Study) -> Iterator[str]:
    unchecked = []
    for channel in filter(_is_hard_to_strip, study.channels):
        host = _host(study, channel)
        following = [c for c in study.channels if c.cycle == channel.cycle + 1 and c.marker != channel.marker]
        if not host and any(other.role != "nuclear" for other in following):
            unchecked.append(_spelling(study, channel))
        for other in following:
            if host and _host(study, other) == host:
                left, right = _spelling(study, channel), _spelling(study, other)
                yield (
                    f"{right} (cycle {other.cycle}) has the same host, {host}, as {left} (cycle {channel.cycle}), "
                    f"which is hard to strip: leftover {left} may show as {right}. Use another host, or reorder them."
                )
    if unchecked:
        yield (
            f"No host is given for {', '.join(dict.fromkeys(unchecked))}. Add the panel's hosts to have the next "
            "cycle checked for antibodies of the same species."
        )


def _reference_stain(study: Study) -> Iterator[str]:
    numbers = range(1, len(study.cycles) + 1)
    stains = [{"nuclear" if c.role == "nuclear" else c.marker for c in study.channels if c.cycle == n} for n in numbers]
    if len(stains) < 2:
        return
    in_every_cycle = set.intersection(*stains)
    if not in_every_cycle:
        lacking = ", ".join(str(number) for number in numbers if "nuclear" not in stains[number - 1])
        yield (
            f"No reference stain is in every cycle (no nuclear stain in cycle {lacking}). "
            "Stain DAPI, or another marker, in all of them so that they can be aligned on it."
        )
    elif in_every_cycle == {"nuclear"} and len(stains) > _CYCLES_THAT_DAPI_LASTS:
        yield (
            f"Only the nuclear stain is in all {len(stains)} cycles, and DAPI fades after several. "
            "Repeat a robust marker such as GFAP in every cycle as a second reference."
        )


def exposure_advice(study: Study, headers: Mapping[str, Mapping[int, ScanHeader]]) -> list[str]:
    """`headers` is by section id and cycle."""
    advice = []
    for channel in study.channels:
        sections: dict[float, list[str]] = defaultdict(list)
        for id_, cycles in headers.items():
            exposures = cycles[channel.cycle].exposures_ms if channel.cycle in cycles else ()
            if exposures and (exposure_ms := exposures[channel.index_in_scan]):
                sections[float(f"{exposure_ms:.3g}")].append(id_)
        # Cameras round an exposure to their own clock.
        if sections and max(sections) > 1.02 * min(sections):
            listing = "; ".join(f"{time:g} ms in {_some(ids)}" for time, ids in sorted(sections.items()))
            advice.append(
                f"The exposure of {channel.name} (cycle {channel.cycle}) differs between sections: {listing}. "
                "Its intensities cannot be compared between them; scan all sections with the same settings."
            )
    return advice


def batch_advice(study: Study) -> list[str]:
    """Names the compared groups that share no batch with another group."""
    donors = {section.donor for section in study.sections}
    rows = [row for donor, row in study.donor_table.items() if donor in donors or not donors]
    advice = []
    for by in dict.fromkeys(comparison.by for comparison in study.compare):
        for column in filter(_BATCH_COLUMN.search, rows[0] if rows else ()):
            levels_in_batch = defaultdict(set)
            for row in rows:
                if column != by and row[column] and row[by]:
                    levels_in_batch[row[column]].add(row[by])
            levels = set().union(*levels_in_batch.values())
            alone = levels.difference(*(each for each in levels_in_batch.values() if len(each) > 1))
            # A measurement such as age has many levels, and some are bound to be alone.
            if len(levels) > 1 and alone and (alone == levels or len(levels) <= len(rows) / 2):
                advice.append(
                    f"`{column}` coincides with `{by}`: no {column} has {' or '.join(sorted(alone))} together with "
                    "another group, so a difference between groups cannot be told from one between batches. "
                    "Stain donors of every group in each batch."
                )
    return advice


def _some(ids: list[str]) -> str:
    return ", ".join(ids) if len(ids) <= 4 else f"{', '.join(ids[:3])} and {len(ids) - 3} more"
