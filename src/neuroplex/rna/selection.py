"""Which regions a cohort's analysis keeps."""

import re
from collections.abc import Iterable, Sequence

from neuroplex.markers import spelling_key

_LAYER = r"(?:[1-6]|i{1,3}|iv|vi?)[abc]?(?:alpha|beta|α)?"
# These are matched against names without case, spaces or punctuation, so `L2/3` is `l23`.
_GREY = re.compile(
    rf".*(?:gr[ae]y|layer|granular).*|(?:neo|cerebral|cortical)?(?:gm|cortex|ctx)\d*|(?:l?{_LAYER}){{1,6}}"
)
_NOT_GREY = re.compile(r".*(?:white|mening).*|wm\d*|pia.*")


def is_grey_matter(region: str) -> bool:
    """True of the usual spellings of grey matter and of cortical layers. A bare number is not taken for a layer."""
    key = spelling_key(region)
    return bool(_GREY.fullmatch(key)) and not key.isdecimal() and not _NOT_GREY.fullmatch(key)


def grey_regions(regions: Iterable[str]) -> list[str]:
    return [region for region in regions if is_grey_matter(region)]


def white_regions(regions: Iterable[str]) -> list[str]:
    """White matter and meninges."""
    return [region for region in regions if _NOT_GREY.fullmatch(spelling_key(region))]


def named_regions(regions: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """Those that are wanted, in any case or spacing. Grey matter includes its layers."""
    keys = {spelling_key(name) for name in wanted}
    all_grey = not keys.isdisjoint({"grey", "gray", "greymatter", "graymatter", "gm"})
    return [region for region in regions if spelling_key(region) in keys or (all_grey and is_grey_matter(region))]
