"""The demo cohort: three controls and three donors with Alzheimer's disease, one section each."""

from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from neuroplex.simulate.defects import CarryOver, Defect
from neuroplex.simulate.plan import CORTEX_PANEL, GLIA_PANEL, SectionPlan
from neuroplex.simulate.section import write_sections, write_study, write_xenium
from neuroplex.simulate.seeds import generator
from neuroplex.simulate.stains import Staining
from neuroplex.tasks import TaskMap, in_turn

PanelName = Literal["cortex", "glia"]


class _Donor(NamedTuple):
    donor: str
    diagnosis: str
    age: int
    sex: str
    batch: str


# Age, sex and batch are spread over both groups, so that none stands in for diagnosis.
_DONORS = (
    _Donor("D01", "CTRL", 78, "F", "A"),
    _Donor("D02", "CTRL", 85, "M", "B"),
    _Donor("D03", "CTRL", 90, "F", "A"),
    _Donor("D04", "AD", 88, "M", "A"),
    _Donor("D05", "AD", 76, "F", "B"),
    _Donor("D06", "AD", 84, "F", "B"),
)
_OUTLINED = ("D01", "D03", "D04")
_DEFECTS = {
    "D02": (Defect("lost", 3, (480, 400), (70, 50), degrees=30),),
    "D03": (Defect("blurred", 2, (170, 300), (75, 60)),),
    "D05": (Defect("folded", 4, (200, 420), (120, 16), degrees=-35),),
}


def simulate_cohort(folder: Path, *, panel: PanelName = "cortex", seed: int = 0, run: TaskMap = in_turn) -> Path:
    """Write `raw/`, `xenium/`, `drawn/`, `truth/`, `donors.csv` and, last of all, the study file, and return its path.

    Only the cortex panel has Xenium bundles and drawings. The files depend on the panel and the seed alone.
    `neuroplex.simulate.truth` describes the truth.
    """
    plans = cohort_plans(seed, panel)
    write_sections(folder, plans, run=run)
    bundled = plans if panel == "cortex" else []
    lines = run(lambda one: write_xenium(folder, one, outlines=one.donor in _OUTLINED), bundled, "Simulating Xenium")
    pd.DataFrame(_DONORS).to_csv(folder / "donors.csv", index=False)
    more_lines = {plan.id: own for plan, own in zip(bundled, lines, strict=True)}
    return write_study(folder, plans, name="demo", by_diagnosis=True, more_lines=more_lines)


def cohort_plans(seed: int = 0, panel: PanelName = "cortex") -> list[SectionPlan]:
    plans, is_cortex = [], panel == "cortex"
    for number, donor in enumerate(_DONORS, start=1):
        rng = generator(seed, "donor", donor.donor)
        gain, background, lipofuscin = rng.lognormal(0, 0.15, 3).tolist()
        plans.append(
            SectionPlan(
                id=f"s{number:02}",
                donor=donor.donor,
                seed=int(rng.integers(2**31)),
                panel=CORTEX_PANEL if is_cortex else GLIA_PANEL,
                pathology=rng.uniform(0.8, 1.3) if donor.diagnosis == "AD" else 0.0,
                staining=Staining(gain, background, lipofuscin, dapi_kept=Staining.dapi_kept if is_cortex else 0.75),
                defects=_DEFECTS.get(donor.donor, ()),
                carry_over=(CarryOver("PHF", "CD31", 0.15),) if is_cortex else (),
                arterioles=True,
                reactive_glia=True,
            )
        )
    return plans
