"""A DMA system whose run time other masters cannot change. See docs/predictable.md."""

from streamhw.rtl.predictable.build import Predictable, build_predictable
from streamhw.rtl.predictable.options import Split, TileOptions

__all__ = ["Predictable", "Split", "TileOptions", "build_predictable"]
