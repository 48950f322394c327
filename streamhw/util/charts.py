"""Matplotlib figures in the reports' style, as SVG for both a page and a paper."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

INK, GREY, PALE, BLUE, ORANGE = "#1c2430", "#5b6573", "#b4bcc8", "#1f5fa8", "#c8500a"
#: For series that have no order. Neighbours differ in lightness too.
SERIES = (BLUE, "#e8a15c", "#2d7f5e", "#8fb8e0", ORANGE, "#c3a6d9", INK, PALE)

_STYLE = Path(__file__).with_name("style.mplstyle")


@contextmanager
def house_style() -> Iterator[None]:
    """Make and save figures inside. The user's own settings come back afterwards."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        # The text stays text in the SVG, so the viewer's fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()
        matplotlib.rc_file(_STYLE, use_default_template=False)
        yield


def svg_of(figure: Figure) -> str:
    """A whole file, with the same bytes for the same figure."""
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    svg = text.getvalue()
    start = '<?xml version="1.0" encoding="utf-8"?>\n<!-- Drawn by streamhw -->\n'
    return start + svg[svg.index("<svg") :]


def inline(svg: str, name: str) -> str:
    """For a page that holds other charts, and so needs its ids to be unique."""
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    reference = re.compile(r' id="|href="#|url\(#')
    return re.sub("<[^<>]*>", lambda tag: reference.sub(rf"\g<0>{name}-", tag[0]), svg)
