"""Tiny Xenium bundles in each version's layout, written without the product's or the simulator's code."""

import json
import shutil
from dataclasses import dataclass, field

import cv2
import h5py
import numpy as np
import pandas as pd
import tifffile
import zarr
from scipy import sparse
from skimage.measure import label as label_pieces
from skimage.measure import regionprops
from skimage.segmentation import expand_labels

from neuroplex import api

PIXEL_UM = 0.2125
STAINS = ["DAPI", "ATP1A1/CD45/E-Cadherin", "18S", "AlphaSMA/Vimentin"]
FEATURES = {
    "SNAP25": "Gene Expression",
    "AQP4": "Gene Expression",
    "ACTB": "Gene Expression",
    "NEVER_SEEN": "Gene Expression",
    "NegControlProbe_00042": "Negative Control Probe",
    "BLANK_0001": "Blank Codeword",
}


@dataclass
class Tiny:
    """In both masks, the cell of row `i` has the value `i + 1`."""

    nuclei: np.ndarray
    cells: np.ndarray
    dapi: np.ndarray
    transcripts: pd.DataFrame  # feature_name, x_location, y_location, qv
    expansion_um: float
    stained: list[int] = field(default_factory=list)  # the rows of cells that a boundary stain outlined

    @property
    def n_cells(self):
        return int(self.cells.max())

    def ids(self, version=4):
        if version == 1.0:
            return [str(row + 1) for row in range(self.n_cells)]
        return ["".join("abcdefghijklmnop"[int(digit, 16)] for digit in f"{n:08x}") + "-1" for n in self.numbers]

    @property
    def numbers(self):
        return 0x5826 + 77_777 * np.arange(self.n_cells)

    def labels_in(self, mask):
        x, y = (self.transcripts[["x_location", "y_location"]].to_numpy(float) / PIXEL_UM).astype(int).T
        return mask[y, x]

    def counts_in(self, mask, min_quality=20):
        """(cells, FEATURES) by plain indexing."""
        counts = np.zeros((self.n_cells + 1, len(FEATURES)), np.int32)
        good = self.transcripts["qv"].to_numpy() >= np.float32(min_quality)
        features = pd.Index(FEATURES).get_indexer(self.transcripts["feature_name"])
        np.add.at(counts, (self.labels_in(mask)[good], features[good]), 1)
        return counts[1:]


def tiny(seed=0, *, side_px=400, spacing_px=66, expansion_um=5.0):
    """Nuclei on a shaken grid. Odd labels are neurons and even ones astrocytes."""
    rng = np.random.default_rng(seed)
    nuclei, dapi, rows = np.zeros((side_px, side_px), np.int32), np.zeros((side_px, side_px), np.float32), []
    steps = np.arange(36, side_px - 30, spacing_px)
    for label, place in enumerate(np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2), start=1):
        centre = place + rng.uniform(-14, 14, 2)
        ellipse = (centre.tolist(), rng.uniform(20, 36, 2).tolist(), rng.uniform(0, 180))
        cv2.ellipse(nuclei, ellipse, label, -1)
        cv2.ellipse(dapi, ellipse, rng.uniform(300, 900), -1)
        names = rng.choice(
            ["SNAP25" if label % 2 else "AQP4", "ACTB", *list(FEATURES)[-2:]], 60, p=[0.6, 0.34, 0.03, 0.03]
        )
        points_um = np.clip(centre + rng.normal(0, 20, (60, 2)), 0, side_px - 1) * PIXEL_UM
        rows += zip(names, *points_um.T, rng.choice([5, 19.9, 20, 40], 60, p=[0.05, 0.1, 0.25, 0.6]), strict=True)
    dapi *= 1 + cv2.GaussianBlur(rng.standard_normal(dapi.shape, np.float32), (0, 0), 2.5) * 2
    dapi = rng.poisson(np.maximum(cv2.GaussianBlur(dapi, (0, 0), 1.2), 0) + 30).astype(np.uint16)
    transcripts = pd.DataFrame(rows, columns=["feature_name", "x_location", "y_location", "qv"])
    transcripts = transcripts.astype(dict.fromkeys(transcripts.columns[1:], np.float32))
    return Tiny(nuclei, expand_labels(nuclei, expansion_um / PIXEL_UM), dapi, transcripts, expansion_um)


def write_bundle(folder, tissue, version=4, *, n_stains=1):
    """`version` is 1.0, 1.3, 2 or 4. Mask values and matrix rows are in other orders than the cells."""
    folder.mkdir(parents=True)
    images = _write_images(folder, tissue, version, n_stains)
    manifest = {
        "pixel_size": PIXEL_UM,
        "analysis_sw_version": "R&D",
        "images": {"morphology_focus_filepath": images[0]},
    }
    (folder / "experiment.xenium").write_text(json.dumps(manifest))
    _write_masks(folder, tissue, version)
    ids = tissue.ids(version)
    stated = np.array(["-1" if version == 1.0 else "UNASSIGNED", *ids])[tissue.labels_in(tissue.cells)]
    table = tissue.transcripts.assign(cell_id=stated.astype(np.int32) if version == 1.0 else stated)
    for name in ("feature_name", "cell_id")[: {1.0: 1, 1.3: 2}.get(version, 0)]:
        table[name] = table[name].str.encode("ascii")
    table.to_parquet(folder / "transcripts.parquet", row_group_size=500)
    write_matrix(folder, ids[::-1], tissue.counts_in(tissue.cells)[::-1], FEATURES)
    return folder


def write_matrix(folder, ids, counts, features, **attributes):
    matrix = sparse.csr_matrix(counts)
    with h5py.File(folder / "cell_feature_matrix.h5", "w") as file:
        file.attrs.update(attributes)
        for name in ("data", "indices", "indptr"):
            file[f"matrix/{name}"] = getattr(matrix, name)
        file["matrix/shape"], file["matrix/barcodes"] = matrix.shape[::-1], np.array(ids, "S")
        file["matrix/features/name"] = np.array(list(features), "S")
        file["matrix/features/feature_type"] = np.array(list(features.values()), "S")


def _write_images(folder, tissue, version, n_stains):
    if version < 2:
        names = ["morphology_focus.ome.tif"]
    elif version == 2:
        names = [f"morphology_focus_{n:04}.ome.tif" for n in range(n_stains)]
    else:
        names = [f"ch{n:04}_{STAINS[n].lower().replace('/', '_')}.ome.tif" for n in range(n_stains)]
    place = folder if version < 2 else folder / "morphology_focus"
    place.mkdir(exist_ok=True)
    height, width = tissue.dapi.shape
    pixels = "".join(f'<Channel ID="Channel:{n}" Name="{STAINS[n]}" SamplesPerPixel="1"/>' for n in range(len(names)))
    for n, name in enumerate(names):
        pixels += f'<TiffData FirstC="{n}" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{n}</UUID></TiffData>'
    for n, name in enumerate(names):
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{n}"><Image ID="Image:0">'
            f'<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="{width}" SizeY="{height}" SizeZ="1" '
            f'SizeC="{len(names)}" SizeT="1">{pixels}</Pixels></Image></OME>'
        )
        plane = tissue.dapi if n == 0 else np.full_like(tissue.dapi, 100 * n)
        tifffile.imwrite(place / name, plane, description=xml, metadata=None, tile=(256, 256), compression="zlib")
    return [(place / name).relative_to(folder).as_posix() for name in names]


def _write_masks(folder, tissue, version):
    rows = np.arange(tissue.n_cells, dtype=np.uint32)
    root = zarr.open_group(folder / "unpacked", mode="w", zarr_format=2)
    arrays = {"cell_id": rows + 1 if version == 1.0 else np.c_[tissue.numbers, rows * 0 + 1].astype(np.uint32)}
    if version < 2:
        values = rows + 1 if version == 1.0 else 3 * rows[::-1] + 2
        arrays |= {f"masks/{n}": np.r_[0, values][mask] for n, mask in enumerate((tissue.nuclei, tissue.cells))}
        arrays |= {} if version == 1.0 else {"seg_mask_value": values}
    else:
        pieces = label_pieces(tissue.nuclei)  # so that two nuclei of one cell have values of their own
        owners = np.array([piece.intensity_max - 1 for piece in regionprops(pieces, tissue.nuclei)], np.uint32)
        arrays |= {"masks/0": pieces, "polygon_sets/0/cell_index": owners, "polygon_sets/1/cell_index": rows[::-1]}
        arrays["masks/1"] = np.r_[0, rows[::-1] + 1][tissue.cells]
        arrays["polygon_sets/1/method"] = np.where(np.isin(rows[::-1], tissue.stained), 0, 1)
        methods = ["Segmented by boundary stain (ATP1A1)", f"Segmented by nucleus expansion of {tissue.expansion_um}µm"]
        root.attrs.update({"polygon_set_names": ["nucleus", "cell"], "segmentation_methods": methods})
    for name, values in arrays.items():
        root.create_array(name, data=values.astype(np.uint32))
    shutil.make_archive(folder / "cells.zarr", "zip", folder / "unpacked")
    shutil.rmtree(folder / "unpacked")


def scanned(planes, *, degrees, mirror, pixel_size_um=0.325, window_px=None, blur_px=0.8, seed=0):
    """Xenium-sized planes as a microscope would scan them, and the matrix from Xenium's µm to the scan's.

    `window_px` is the (left, top, right, bottom) of the planes that the scan must hold.
    """
    left, top, right, bottom = window_px or (0, 0, *planes[0].shape[::-1])
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn = np.array([[cos, -sin], [sin, cos]]) @ np.diag([-1 if mirror else 1, 1])
    corners_um = np.array([(left, top), (right, top), (left, bottom), (right, bottom)]) * PIXEL_UM @ turn.T
    shift_um = -corners_um.min(axis=0)
    size = np.ceil(np.ptp(corners_um, axis=0) / pixel_size_um).astype(int).tolist()
    in_px = np.c_[turn * PIXEL_UM, turn @ np.full(2, PIXEL_UM / 2) + shift_um] / pixel_size_um - [
        [0, 0, 0.5]
    ] * np.ones((2, 1))
    rng = np.random.default_rng(seed)
    seen = [
        cv2.GaussianBlur(cv2.warpAffine(each.astype(np.float32), in_px, size), (0, 0), blur_px) + 100 for each in planes
    ]
    noisy = [each + np.sqrt(each) * rng.standard_normal(each.shape, np.float32) for each in seen]
    return np.clip(noisy, 1, 65535).astype(np.uint16), np.r_[np.c_[turn, shift_um], [[0, 0, 1]]]


def write_scan(path, image, pixel_size_um=0.325):
    sizes = {"PhysicalSizeX": pixel_size_um, "PhysicalSizeY": pixel_size_um}
    tifffile.imwrite(path, image, photometric="minisblack", metadata={"axes": "CYX", **sizes})


def write_study(folder, *sections, markers=None, extra=""):
    """Each section is a dictionary of keys. Their ids are s1, s2 and so on."""
    text = f"{extra}\n" + (f"[[cycles]]\nmarkers = {json.dumps(markers)}\n" if markers else "")
    for number, keys in enumerate(sections, start=1):
        text += f'[[sections]]\nid = "s{number}"\n' + "".join(
            f"{key} = {json.dumps(value)}\n" for key, value in keys.items()
        )
    (folder / "study.toml").write_text(text, encoding="utf-8")
    return folder / "study.toml"


def run(study, until="cohort", **options):
    outcome = api.run(study, until=until, **{"workers": 1} | options)
    assert outcome.failures == []
    return outcome.results
