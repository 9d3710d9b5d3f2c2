import re
import tomllib
from itertools import product

import pytest
import tifffile
from scan_files import random_tiles, write_czi, write_ome_tiff

from neuroplex.errors import InputError
from neuroplex.pipeline.check import check_study
from neuroplex.pipeline.draft import draft_study
from neuroplex.study import load_study


def write_scans(folder, names, channels=("DAPI", "FITC"), **options):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_ome_tiff(folder / name, random_tiles(2), names=list(channels), **options)


def drafted(folder):
    return tomllib.loads(draft_study(folder).read_text(encoding="utf-8"))


def filled_in(path):
    """The draft must be refused as it stands, and pass once its marks are replaced."""
    with pytest.raises(InputError, match="FILL IN"):
        load_study(path)
    text = re.sub(r'(?<=pixel_size_um = )".*"', "0.5", path.read_text(encoding="utf-8"))
    path.write_text(re.sub(r'"FILL IN[^"]*"', '"GFAP"', text), encoding="utf-8")
    study = load_study(path)
    return check_study(study, study.sections)


@pytest.mark.parametrize(
    "layout",
    [
        "raw/{id}_c{cycle}.ome.tif",
        "{id}/Round {cycle}.OME.TIFF",
        "cycle{cycle}/{id}.ome.tif",
        "cycle{cycle}_{id}.ome.tif",
        "scans/2026031{cycle}_{id}_cycle{cycle:02}_final.tif",
    ],
)
def test_names_give_sections_and_cycles(tmp_path, layout):
    images = {id_: [layout.format(id=id_, cycle=cycle) for cycle in (1, 2, 10)] for id_ in ("s01", "s02")}
    images["s02"][1] = ""
    write_scans(tmp_path, filter(None, images["s01"] + images["s02"]))
    draft = drafted(tmp_path)
    assert {section["id"]: section["images"] for section in draft["sections"]} == images
    assert draft["cycles"] == [{"markers": ["DAPI", "FILL IN: the marker in FITC"]}] * 3
    assert list(filled_in(tmp_path / "study.toml").scans["s02"]) == [1, 3]


@pytest.mark.parametrize("layout", ["s1/c{cycle}/{channel}_r{row}_c0.tif", "s1_cycle{cycle}_{channel}_r{row}_c0.tif"])
def test_plain_tiles_become_one_scan_a_cycle_and_ask_for_a_pixel_size(tmp_path, layout):
    for cycle, channel, row in [(cycle, channel, row) for cycle in "12" for channel in ("DAPI", "w2") for row in "01"]:
        path = tmp_path / layout.format(cycle=cycle, channel=channel, row=row)
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, random_tiles()[0, 0, 0])
    assert drafted(tmp_path)["sections"][0]["pixel_size_um"].startswith("FILL IN")
    scans = filled_in(tmp_path / "study.toml").scans["s1"]
    assert [(scan.header.n_tiles, scan.header.n_channels) for scan in scans.values()] == [(2, 2), (2, 2)]


def test_files_whose_stage_positions_touch_are_tiles(tmp_path):
    for cycle, tile in (1, 0), (1, 1), (2, 0), (2, 1):
        write_ome_tiff(
            tmp_path / f"s1_round{cycle}_{tile}.tif", random_tiles(), [(25 * tile, 0)], names=["DAPI", "Cy5"]
        )
    assert drafted(tmp_path)["sections"][0]["images"] == ["s1_round1_*.tif", "s1_round2_*.tif"]
    assert filled_in(tmp_path / "study.toml").scans["s1"][2].header.n_tiles == 2


def test_each_scene_is_a_section_and_a_bundle_joins_its_namesake(tmp_path):
    write_czi(tmp_path / "slide_c1.czi", random_tiles(2), [(0, 0), (900, 0)], scenes=[0, 1])
    write_scans(tmp_path, ["s7_c1.tif", "overview.tif", "results/s8_c1.tif", "output_S7/focus_c1.tif"])
    (tmp_path / "output_S7/experiment.xenium").write_text("{}")
    found = [(each["id"], each.get("scene"), each.get("xenium")) for each in drafted(tmp_path)["sections"]]
    assert found == [("s7", None, "output_S7"), ("slide_scene1", 1, None), ("slide_scene2", 2, None)]
    assert "overview.tif" in (tmp_path / "study.toml").read_text()


def test_names_stay_text(tmp_path):
    name, marker = 'a"]\n[image]\x7f#_cycle1.tif', "Aβ' \\ 🧠"
    write_scans(tmp_path, [name], ["DAPI", marker])
    (tmp_path / "bad\n[cells]\n_cycle1.tif").write_bytes(b"broken")
    draft = drafted(tmp_path)
    assert set(draft) == {"name", "cycles", "sections"}
    assert (draft["sections"][0]["images"], draft["cycles"][0]["markers"][1]) == ([name], marker)


def test_nothing_is_overwritten_or_drafted_from_nothing(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        draft_study(tmp_path)
    write_scans(tmp_path, ["a.tif"])
    (tmp_path / "study.toml").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        draft_study(tmp_path)
    assert (tmp_path / "study.toml").read_text() == "mine"


@pytest.mark.parametrize(("sample", "n_cycles"), [("cycif-tonsil", 3), ("brain-tiles", 1)])
def test_real_folders(tmp_path, shared, sample, n_cycles):
    for file in (shared / "data" / sample).iterdir():
        (tmp_path / file.name).symlink_to(file)
    (scans,) = filled_in(draft_study(tmp_path)).scans.values()
    assert len(scans) == n_cycles


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [
        ("{id}_cycle{cycle}_{channel}.tif", None),
        ("{id}_c{cycle}_ch{index}_{channel}.tif", "{id}_c{cycle}_{channel}.tif"),
        ("{id}/cycle{cycle}/c{index}.tif", "{id}/cycle{cycle}/{channel}.tif"),
        ("cycle{cycle}/{channel}/{id}.tif", None),
        (
            "{id}/c{cycle}/{channel}/{channel}_r{row}_c0.tif",
            "{id}/c{cycle}/{channel}/{channel}_r{{row}}_c{{column}}.tif",
        ),
        ("{id}/cycle{cycle}/tile_x0_y{row}_c{index}.tif", "{id}/cycle{cycle}"),
    ],
)
def test_one_file_or_folder_a_channel_is_one_scan(tmp_path, layout, pattern):
    for id_, cycle, index, row in product(("s1", "s2"), (1, 2), (0, 1), (0, 1)):
        channel = ["DAPI", "YKL-40" if cycle == 1 else "IBA1"][index]
        path = tmp_path / layout.format(id=id_, cycle=cycle, index=index, channel=channel, row=row)
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, random_tiles()[0, 0, 0])
    draft = drafted(tmp_path)
    assert {section["id"]: section["images"] for section in draft["sections"]} == {
        id_: [(pattern or layout).format(id=id_, cycle=cycle, channel="{channel}") for cycle in (1, 2)]
        for id_ in ("s1", "s2")
    }
    assert [len(cycle["markers"]) for cycle in draft["cycles"]] == [2, 2]


@pytest.mark.parametrize("letter", "CcR")
def test_a_section_that_is_spelt_like_a_cycle_is_kept_and_marked(tmp_path, letter):
    images = {f"{letter}{n}": [f"{letter}{n}_c{cycle}.tif" for cycle in (1, 2)] for n in (1, 2)}
    write_scans(tmp_path, [name for names in images.values() for name in names])
    sections = drafted(tmp_path)["sections"]
    assert {section["donor"]: section["images"] for section in sections} == images
    assert sections[0]["id"].startswith(f"FILL IN: {letter}1")


@pytest.mark.parametrize(
    "names",
    [
        ["s1_1", "s1_2"],
        ["s1_c1_left", "s1_c1_right"],
        ["DAPI1", "DAPI2", "IBA1", "IBA2"],
        ["s1_r0_c0", "s1_r0_c1", "s2_r0_c0", "s2_r0_c1"],
        [f"cycle1/c{channel}_r{row}_c{column}" for channel, row, column in product("01", repeat=3)],
    ],
)
def test_a_guess_is_marked(tmp_path, names):
    (tmp_path / "cycle1").mkdir()
    for name in names:
        tifffile.imwrite(tmp_path / f"{name}.tif", random_tiles()[0, 0, 0])
    assert drafted(tmp_path)["sections"][0]["id"].startswith("FILL IN")
