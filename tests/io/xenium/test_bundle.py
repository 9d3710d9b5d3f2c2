import gzip
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from rna.bundles import PIXEL_UM, STAINS, tiny, write_bundle

from neuroplex.errors import InputError
from neuroplex.geometry import Box
from neuroplex.io.xenium.bundle import open_bundle
from neuroplex.io.xenium.cells import read_segmentation
from neuroplex.io.xenium.explorer import read_alignment
from neuroplex.io.xenium.marker_genes import read_marker_genes
from neuroplex.io.xenium.matrix import read_matrix, read_panel_genes
from neuroplex.io.xenium.transcripts import TranscriptReader

TISSUE = tiny()
WHOLE = Box.whole(TISSUE.dapi.shape)


@pytest.mark.parametrize("version", [1.0, 1.3, 2, 4])
def test_every_layout_gives_the_same_cells_whatever_its_version_says(tmp_path, version):
    bundle = open_bundle(write_bundle(tmp_path / "b", TISSUE, version))
    found = read_segmentation(bundle)

    assert (bundle.lacks, found.ids) == ([], TISSUE.ids(version))
    np.testing.assert_array_equal(bundle.morphology.read(0, 0, WHOLE)[0], TISSUE.dapi)
    np.testing.assert_array_equal(found.nuclei.labels(found.nuclei.read(WHOLE)), TISSUE.nuclei)
    np.testing.assert_array_equal(found.cells.labels(found.cells.read(WHOLE)), TISSUE.cells)
    reader = TranscriptReader(bundle.transcripts, {})
    labels = np.concatenate([batch.label for batch in reader.batches(found.ids)])
    np.testing.assert_array_equal(labels, TISSUE.labels_in(TISSUE.cells))
    genes = {name for name, is_gene in zip(reader.features, reader.is_gene, strict=True) if is_gene}
    assert (genes, reader.unlisted) == ({"SNAP25", "AQP4", "ACTB"}, 0)


@pytest.mark.parametrize("version", [2, 4])
def test_a_missing_image_is_left_out_and_a_renamed_one_keeps_its_name(tmp_path, version):
    folder = write_bundle(tmp_path / "b", TISSUE, version, n_stains=4)
    files = sorted((folder / "morphology_focus").iterdir())
    files[1].unlink()
    files[3].rename(files[3].with_name("a_copy.ome.tif"))

    morphology = open_bundle(folder).morphology

    assert morphology.header.channel_names == (STAINS[0], *STAINS[2:])
    assert [morphology.read(0, channel, WHOLE).min() for channel in (1, 2)] == [200, 300]
    assert morphology.lacks == (f"The bundle lacks {files[1].name}, so its {STAINS[1]} image is left out.",)


def test_another_stain_never_stands_in_for_missing_dapi_but_the_z_stack_does(tmp_path):
    folder = write_bundle(tmp_path / "b", TISSUE, n_stains=4)
    (folder / "morphology_focus/ch0000_dapi.ome.tif").unlink()
    assert open_bundle(folder).morphology.nuclear() is None

    tifffile.imwrite(folder / "morphology.ome.tif", np.stack([TISSUE.dapi] * 5), metadata={"axes": "ZYX"})
    morphology = open_bundle(folder).morphology
    assert morphology.header.channel_names == tuple(STAINS)
    assert morphology.nuclear().header.n_planes == 5
    assert "DAPI is taken from morphology.ome.tif" in morphology.lacks[-1]


def test_a_bundle_is_found_from_its_manifest_or_the_folder_above(tmp_path):
    folder = write_bundle(tmp_path / "run" / "outs", TISSUE)
    assert open_bundle(folder / "experiment.xenium").folder == open_bundle(folder.parent).folder == folder
    with pytest.raises(InputError, match=r"has no experiment\.xenium"):
        open_bundle(tmp_path)


def test_transcripts_as_csv_are_the_same_and_the_files_word_on_genes_beats_the_name(tmp_path):
    table = TISSUE.transcripts.assign(codeword_category="custom_gene")
    table.loc[table["feature_name"] == "ACTB", "codeword_category"] = "genomic_control_probe"
    table.to_csv(tmp_path / "transcripts.csv.gz")
    reader = TranscriptReader(tmp_path / "transcripts.csv.gz", {})

    (batch,) = reader.batches()

    np.testing.assert_array_equal(np.array(reader.features)[batch.feature], table["feature_name"])
    np.testing.assert_array_equal(batch.x_um, table["x_location"])
    assert [name for name, is_gene in zip(reader.features, reader.is_gene, strict=True) if not is_gene] == ["ACTB"]


def test_the_vendors_other_forms_agree_with_its_true_masks_and_matrix(shared, tmp_path):
    source = shared / "data/xenium-3.0-mouse-ileum"
    for name in ("experiment.xenium", "cells.csv.gz", "nucleus_boundaries.parquet", "cell_feature_matrix.tar.gz"):
        shutil.copy(source / name, tmp_path)
    whole, partial = open_bundle(source), open_bundle(tmp_path)

    true, drawn = read_segmentation(whole), read_segmentation(partial)
    box = Box.whole(drawn.nuclei.shape)
    mask, polygons = (each.nuclei.labels(each.nuclei.read(box)) for each in (true, drawn))
    assert (drawn.ids, drawn.stated_expansion_um) == (true.ids, 5.0)
    assert (mask == polygons)[polygons > 0].mean() > 0.9
    hdf5, market = read_matrix(whole.matrix), read_matrix(partial.matrix)
    assert (hdf5.cell_ids, hdf5.features, (hdf5.values != market.values).nnz) == (market.cell_ids, market.features, 0)
    assert hdf5.cell_ids == true.ids

    ovary = open_bundle(shared / "data/xenium-4.0-human-ovary")
    matrix = read_matrix(ovary.matrix)
    assert read_panel_genes(ovary.gene_panel) == sorted(np.array(matrix.features)[matrix.kinds == "gene"])


def test_two_nuclei_in_a_boundary_table_stay_apart(tmp_path):
    folder = write_bundle(tmp_path / "b", TISSUE)
    (folder / "cells.zarr.zip").unlink()
    square = np.array([(0, 0), (10, 0), (10, 10), (0, 10)]) * PIXEL_UM
    vertices = pd.DataFrame(np.r_[square, square + 30 * PIXEL_UM], columns=["vertex_x", "vertex_y"])
    text = vertices.assign(cell_id="a-1", label_id=np.repeat([1, 2], 4)).to_csv(index=False)
    (folder / "nucleus_boundaries.csv.gz").write_bytes(gzip.compress(text.encode()))

    found = read_segmentation(open_bundle(folder))

    assert (found.nucleus_count.tolist(), found.nuclei.read(Box(0, 0, 50, 50)).sum()) == ([2], 200)


@pytest.mark.parametrize(
    "text",
    ["0,1.5,10\r\n1.5,0,-2e1\r\n0,0,1", "\ufeff0;1,5;10\n1,5;0;-20\n0;0;1\n;;\n", "0\t1.5\t10\n1.5\t0\t-20\n0\t0\t1\n"],
)
def test_explorers_matrix_is_read_however_it_was_saved(tmp_path, text):
    (tmp_path / "m.csv").write_text(text, encoding="utf-8")
    assert read_alignment(tmp_path / "m.csv").tolist() == [[0, 1.5, 10], [1.5, 0, -20], [0, 0, 1]]


@pytest.mark.parametrize(
    "text", ["1,0,0\n0,1,0", "1,0,0\n0,1,0\n5,5,1", "1,1,0\n1,1,0\n0,0,1", "nan,0,0\n0,1,0\n0,0,1"]
)
def test_a_matrix_that_is_no_alignment_is_refused(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=r"m\.csv is neither"):
        read_alignment(tmp_path / "m.csv")


def test_explorers_real_keypoints_are_told_from_a_matrix(shared):
    assert read_alignment(shared / "data/xenium-explorer-keypoints/image_keypoints.csv").fixed_xy.shape == (26, 2)


def test_marker_genes_are_read_from_a_spreadsheet(tmp_path):
    path = tmp_path / "genes.csv"
    path.write_text("\ufeffMy lists;\nCell Type;Gene\nNeurons;SNAP25, RBFOX3 \n;GAD1\nOPC;PDGFRA\n", encoding="utf-8")
    assert read_marker_genes(path) == {"neuron": ["SNAP25", "RBFOX3", "GAD1"], "OPC": ["PDGFRA"]}
    path.write_text("cell_type,gene\nneuron,APOE\nastrocyte,apoe\n")
    with pytest.raises(InputError, match="line 3: apoe marks both neuron and astrocyte"):
        read_marker_genes(path)
