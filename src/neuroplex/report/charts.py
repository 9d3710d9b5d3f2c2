"""Matplotlib figures as pictures for the report.

Make each with `matplotlib.figure.Figure(layout="constrained")`: parts are drawn in threads, where pyplot is unsafe.
"""

import io
import threading
from typing import TYPE_CHECKING

from neuroplex.report.blocks import Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DOTS_PER_INCH = 110
# Figures share Matplotlib's caches of fonts and parsed text.
_DRAWING = threading.Lock()


def chart(figure: "Figure", label: str = "") -> Picture:
    content = io.BytesIO()
    with _DRAWING:
        figure.savefig(content, format="png", dpi=DOTS_PER_INCH, metadata={"Software": None})
    return Picture(content.getvalue(), "image/png", label)


def plain(text: str) -> str:
    """A user's text as Matplotlib must be given it, so that two dollar signs do not start a formula."""
    return text.replace("$", r"\$")
