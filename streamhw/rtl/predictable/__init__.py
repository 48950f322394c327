"""A DMA system whose run time other masters cannot change. See docs/predictable.md."""

from streamhw.rtl.predictable.build import Predictable, build_predictable
from streamhw.rtl.predictable.options import TdmSplit, TileOptions

__all__ = ["Predictable", "TdmSplit", "TileOptions", "build_predictable"]
