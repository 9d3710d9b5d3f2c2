"""What goes with blinded crops: a VIA 2 project that lists them, and instructions."""

import json
from collections.abc import Sequence

from neuroplex.pipeline.blind.crops import Display

CLASSES = ("astrocyte", "microglia", "plaque", "diffuse plaque", "compact plaque", "tangle")


def via_project(file_names: Sequence[str]) -> str:
    # VIA knows an image by its name and size, and takes a size of -1 for one that it is to find by name.
    images = {f"{name}-1": {"filename": name, "size": -1, "regions": [], "file_attributes": {}} for name in file_names}
    classes = {"type": "radio", "description": "", "options": dict.fromkeys(CLASSES, ""), "default_options": {}}
    project = {
        "_via_settings": {
            "ui": {"image": {"region_label": "class", "region_color": "class"}},
            "core": {"default_filepath": "./"},  # and no `buffer_size`: VIA hangs on a small one
            "project": {"name": "crops"},
        },
        "_via_img_metadata": images,
        "_via_attributes": {"region": {"class": classes}, "file": {}},
        "_via_data_format_version": "2.0.10",
        "_via_image_id_list": list(images),
    }
    return json.dumps(project, indent=1)


def instructions(display: Display, project_name: str) -> str:
    legend = "".join(
        f"  {colour}: {channel.name}\n" for colour, channel in zip(display.colours, display.channels, strict=True)
    )
    return (
        "1. Put via.html (VGG Image Annotator 2) in this folder and open it.\n"
        f"2. Choose Project > Load, and pick {project_name}.\n"
        "3. Box each object whose centre is in the bright part, between the grey lines, and give it its class.\n"
        "   Box plaques and tangles in the dimmed part too, since they may be the nearest to a cell.\n"
        "4. Choose Project > Save, and send that file back. Do not rename or resize the crops.\n\n"
        f"Colours:\n{legend}"
    )
