"""The look that every figure shares, and its two file formats. matplotlib is slow to import, so that waits."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, GREY, INK = "#0072b2", "#d55e00", "#009e73", "#8a8f98", "#1c2330"
COLOURS = (BLUE, ORANGE, GREEN, "#cc79a7", "#e69f00", "#56b4e9", INK)
WIDTH = 4.6
"""Inches. A figure this wide is legible on a phone, and fits a column of a paper."""

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,  # names come from users, and may hold dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "factgap",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "grid.color": "#e8eaee",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.4,
}


@contextmanager
def styled() -> Iterator[None]:
    """Around the drawing and the saving of figures."""
    import matplotlib

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the page shows it in the reader's own fonts
        yield


def new_figure(height: float = 3.0) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(WIDTH, height), layout="constrained")


def legend_above(figure: "Figure", columns: int = 3) -> None:
    """One entry for each label on any of the axes."""
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    entries = {label: handle for axes in pairs for handle, label in axes}
    if entries:
        figure.legend(entries.values(), entries, loc="outside upper center", ncols=columns)


def render(figure: "Figure", kind: Literal["svg", "pdf"]) -> bytes:
    """With no date in it, so that the same figure gives the same bytes."""
    file = io.BytesIO()
    figure.savefig(file, format=kind, metadata={"Date" if kind == "svg" else "CreationDate": None})
    figure.set_layout_engine("none")  # laying it out is half the cost, and once is enough
    return file.getvalue()
