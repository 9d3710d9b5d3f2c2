"""Which channels a new model is given, and which of a section's channels are those of a trained one."""

from collections.abc import Collection, Sequence

from neuroplex.errors import InputError
from neuroplex.io.model_file import ModelChannel
from neuroplex.markers import CELL_TYPES, UNKNOWN, known_marker, spelling_key
from neuroplex.study import Channel

PUBLISHED_MARKERS = ("MAP2", "CNP", "GFAP", "IBA1")  # after the nuclear stain
LOCAL_MARKER = "CNP"  # satellite oligodendrocytes touch other nuclei, so it matters whose CNP it is
_LESION_ROLES = ("amyloid", "tau")
_UNUSED = ("blank", "empty", "none")


def default_channels(panel: Sequence[Channel], classes: Collection[str]) -> list[ModelChannel]:
    """The published five, where the panel has them and they can tell the classes apart; else every marker.

    Lesion markers are left out: a type that was read from them could not be tested against pathology.
    """
    nuclear = [channel for channel in panel if channel.role == "nuclear"][:1]
    first_of: dict[str, Channel] = {}
    for channel in panel:
        if channel.role not in ("nuclear", *_LESION_ROLES) and channel.marker.rstrip("0123456789") not in _UNUSED:
            first_of.setdefault(channel.marker, channel)
    published = first_of.keys() >= set(PUBLISHED_MARKERS) and set(classes) <= {*CELL_TYPES, UNKNOWN}
    chosen = nuclear + [first_of[marker] for marker in (PUBLISHED_MARKERS if published else first_of)]
    if not chosen:
        raise InputError("The panel has only lesion markers and blanks, which cannot type cells. Check its [roles].")
    return [_of_model(channel) for channel in chosen]


def named_channels(panel: Sequence[Channel], names: Sequence[str]) -> list[ModelChannel]:
    """The user's choice, by any spelling of each marker."""
    chosen = []
    for name in names:
        known = known_marker(name)
        found = [channel for channel in panel if spelling_key(channel.name) == spelling_key(name)]
        found = sorted(found, key=lambda channel: channel.name != name)
        found += [channel for channel in panel if known and channel.marker == known.name]
        if not found:
            raise InputError(f"--channels names {name!r}, which is not in the panel. Choose from {_listed(panel)}.")
        if found[0].role in _LESION_ROLES:
            raise InputError(
                f"--channels names {name}, which marks lesions, and a type that was read from it could not be tested "
                f'against pathology. Leave it out, or put "{name}" = "other" under [roles].'
            )
        chosen.append(found[0])
    return [_of_model(channel) for channel in dict.fromkeys(chosen)]


def matches(wanted: ModelChannel, panel: Sequence[Channel]) -> list[Channel]:
    """The channels that show the same marker, the best first. Any nuclear stain serves for another."""
    found = [each for each in panel if each.marker == wanted.marker or each.role == wanted.role == "nuclear"]
    return sorted(found, key=lambda each: (each.marker != wanted.marker, each.name != wanted.name))


def lacking(wanted: Sequence[ModelChannel], panel: Sequence[Channel]) -> str | None:
    """What the panel lacks, in words."""
    names = [channel.name for channel in wanted if not matches(channel, panel)]
    return f"lacks {', '.join(names)} (it has {_listed(panel)})" if names else None


def _of_model(channel: Channel) -> ModelChannel:
    return ModelChannel(name=channel.name, marker=channel.marker, role=channel.role)


def _listed(panel: Sequence[Channel]) -> str:
    return ", ".join(channel.name for channel in panel)
