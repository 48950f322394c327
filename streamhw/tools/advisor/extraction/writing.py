"""Regions as kernel files, each with sample inputs."""

import io
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from streamhw.api.loading import load_kernel
from streamhw.api.verification.verdict import relative_error, run_numpy
from streamhw.tools.advisor.prediction import Advice
from streamhw.tools.advisor.signature import ExtractedRegion
from streamhw.util.errors import StreamhwError
from streamhw.util.files import Content

#: Enough to verify on in a few seconds.
_MOST_SAMPLE_ELEMENTS, _LEAST_SAMPLE_ITEMS = 1 << 13, 12
_NARROWER = {"float64": "float32", "complex128": "complex64"}


def hand_over(
    advice: Advice, samples: dict[str, list[Any]], directory: Path
) -> tuple[list[dict[str, Any]], dict[Path, Content]]:
    """Every region that builds, since a loser is worth a sweep too, and the files to write."""
    handed = []
    contents: dict[Path, Content] = {}
    for instance, prediction in zip(advice.signature.instances, advice.predictions, strict=True):
        if region := instance.region:
            entry = {"file": instance.file, "line": instance.line, "refusal": region.refusal}
            entry["wins"] = prediction.mapped_to == advice.fpga
            if not region.refusal:
                entry |= _kernels(region, samples.get(region.name, []), directory, contents)
            handed.append(entry)
    return handed, contents


def _kernels(
    region: ExtractedRegion, arrays: list[Any], directory: Path, contents: dict[Path, Content]
) -> dict[str, Any]:
    path, kernel = directory / f"{region.name}.py", _loaded(region.source)
    streams = [port["is_stream"] for port in region.graph["ports"]]
    widest = max((a[:1].size for a, s in zip(arrays, streams, strict=False) if s), default=0)
    length = max(_LEAST_SAMPLE_ITEMS, _MOST_SAMPLE_ELEMENTS // max(1, widest))
    short = [a[:length] if is_stream else a for a, is_stream in zip(arrays, streams, strict=False)]
    entry = _add(contents, path, region.source, dict(zip(kernel.arguments, short, strict=False)))
    entry |= {"name": region.name, "float32": None}
    narrow = re.sub(r"np\.(float64|complex128)\b", lambda m: f"np.{_NARROWER[m[1]]}", region.source)
    if narrow != region.source and arrays:
        cast = [
            [a.astype(_NARROWER.get(a.dtype.name, a.dtype)) for a in e] for e in (arrays, short)
        ]
        try:
            pairs = zip(run_numpy(_loaded(narrow), cast[0]), run_numpy(kernel, arrays), strict=True)
            error = max(relative_error(ours.astype(exact.dtype), exact) for ours, exact in pairs)
        except (StreamhwError, ValueError, IndexError, ArithmeticError):
            return entry
        named = dict(zip(kernel.arguments, cast[1], strict=True))
        files = _add(contents, path.with_stem(f"{region.name}_float32"), narrow, named)
        entry["float32"] = files | {"max_error": error}
    return entry


def _add(
    contents: dict[Path, Content], path: Path, source: str, arrays: dict[str, Any]
) -> dict[str, Any]:
    inputs = path.with_suffix(".npz")
    contents[path] = source
    if arrays:
        packed = io.BytesIO()
        np.savez(packed, **arrays)
        contents[inputs] = packed.getvalue()
    return {"kernel": str(path), "inputs": str(inputs) if arrays else None}


def _loaded(source: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "region.py").write_text(source, encoding="utf-8")
        return load_kernel(str(Path(folder, "region.py")))
