"""The names of the pathology stage's other files, within a section's results."""

VESSELS = "vessels.parquet"
VESSEL_LABELS = "image.ome.zarr/labels/vessels"
BURDEN = "burden.parquet"
OUTLINES = "lesions.geojson"
