"""The study file's optional tables of settings, one for each stage. Lengths are in µm."""

from pydantic import BaseModel, ConfigDict, Field


class Table(BaseModel):
    """A table of the study file: read-only, and a key that it does not know is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class ImageSettings(Table):
    correct_illumination: bool = True
    deformation: bool = True
    subtract_carry_over: bool = False


class CellSettings(Table):
    rim_um: float = Field(default=2.0, ge=0, le=20)
