"""How much of the tissue the lesions take up: in the whole section, and in each region and layer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from neuroplex.pathology.objects import SUBTYPES

COLUMNS = {
    "kind": "string",
    "scope": "string",
    "name": "string",
    "tissue_mm2": float,
    "count": int,
    "per_mm2": float,
    "area_fraction": float,
    "median_area_um2": float,
    "p90_area_um2": float,
}


def burden(kind: str, lesions: pd.DataFrame, tissue: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Rows of `COLUMNS`. Both tables have `region`, `layer` and `area_um2`.

    `tissue` has a row for each square in which this kind was looked for. A lesion counts where its centre is.
    """
    if tissue.empty:
        return
    yield _row(kind, "section", None, lesions, tissue)
    for subtype in SUBTYPES[kind] if lesions["subtype"].notna().all() else ():
        yield _row(kind, "subtype", subtype, lesions[lesions["subtype"] == subtype], tissue)
    for scope in ("region", "layer"):
        for name, squares in tissue.groupby(scope):
            yield _row(kind, scope, str(name), lesions[lesions[scope] == name], squares)


def _row(kind: str, scope: str, name: str | None, lesions: pd.DataFrame, tissue: pd.DataFrame) -> dict[str, Any]:
    tissue_um2, areas_um2 = float(tissue["area_um2"].sum()), lesions["area_um2"].to_numpy(float)
    sizes_um2 = np.percentile(areas_um2, [50, 90]) if len(areas_um2) else (np.nan, np.nan)
    amounts = (tissue_um2 / 1e6, len(areas_um2), len(areas_um2) / tissue_um2 * 1e6, areas_um2.sum() / tissue_um2)
    return dict(zip(COLUMNS, (kind, scope, name, *amounts, *sizes_um2), strict=True))
