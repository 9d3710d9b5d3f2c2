"""The demo cohort: three controls and three donors with Alzheimer's disease, one section and bundle each."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from neuroplex.simulate.defects import CarryOver, Defect
from neuroplex.simulate.plan import SectionPlan
from neuroplex.simulate.section import write_sections, write_study, write_xenium
from neuroplex.simulate.seeds import generator
from neuroplex.simulate.stains import Staining
from neuroplex.tasks import TaskMap, in_turn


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


def simulate_cohort(folder: Path, *, seed: int = 0, run: TaskMap = in_turn) -> Path:
    """Write `raw/`, `xenium/`, `drawn/`, `truth/`, `donors.csv` and, last of all, the study file, and return its path.

    The files depend on the seed alone. `neuroplex.simulate.truth` describes the truth.
    """
    plans = cohort_plans(seed)
    write_sections(folder, plans, run=run)
    lines = run(lambda plan: write_xenium(folder, plan, outlines=plan.donor in _OUTLINED), plans, "Simulating Xenium")
    pd.DataFrame(_DONORS).to_csv(folder / "donors.csv", index=False)
    more_lines = {plan.id: own for plan, own in zip(plans, lines, strict=True)}
    return write_study(folder, plans, name="demo", by_diagnosis=True, more_lines=more_lines)


def cohort_plans(seed: int = 0) -> list[SectionPlan]:
    plans = []
    for number, donor in enumerate(_DONORS, start=1):
        rng = generator(seed, "donor", donor.donor)
        gain, background, lipofuscin = rng.lognormal(0, 0.15, 3).tolist()
        plans.append(
            SectionPlan(
                id=f"s{number:02}",
                donor=donor.donor,
                seed=int(rng.integers(2**31)),
                pathology=rng.uniform(0.8, 1.3) if donor.diagnosis == "AD" else 0.0,
                staining=Staining(gain, background, lipofuscin),
                defects=_DEFECTS.get(donor.donor, ()),
                carry_over=(CarryOver("PHF", "CD31", 0.15),),
            )
        )
    return plans
