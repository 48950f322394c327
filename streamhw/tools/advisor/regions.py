"""Drafts as kernel files: the declarations under which each builds, and sample inputs."""

import io
import math
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice
from pathlib import Path
from typing import Any

import numpy as np

from streamhw.api.calls import run_numpy
from streamhw.api.design import Design
from streamhw.api.loading import load_kernel
from streamhw.api.verification.verdict import relative_error
from streamhw.frontend import Kernel
from streamhw.ir.graph import Graph
from streamhw.ir.storing import graph_as_data
from streamhw.tools.advisor.drafts import (
    Draft,
    KernelArgument,
    NoKernel,
    draft_of_loop,
    draft_of_site,
    identifier,
)
from streamhw.tools.advisor.prediction import Advice
from streamhw.tools.advisor.recognition.catalog import Fact
from streamhw.tools.advisor.recognition.loops import LoopStatement
from streamhw.tools.advisor.recognition.sites import Site
from streamhw.tools.advisor.signature import ExtractedRegion, IdiomInstance
from streamhw.util.errors import KernelError, StreamhwError
from streamhw.util.files import Content

_MOST_TRIES = 6
#: Of an item or a parameter. Planning more takes long, and no FPGA would hold the result.
_MOST_ELEMENTS = 1 << 17
_PYTHON_NUMBERS = ("bool", "int", "float", "complex")
#: Enough to verify on in a few seconds.
_MOST_SAMPLE_ELEMENTS, _LEAST_SAMPLE_ITEMS = 1 << 13, 12
_NARROWER = {"float64": "float32", "complex128": "complex64"}


@dataclass(frozen=True)
class Observed:
    """A place in the source, and what one run showed of its values."""

    place: Site | LoopStatement
    facts: list[Fact]
    samples: dict[int, Any]
    #: Of a loop's variables, in the order of `facts`.
    names: Sequence[str] = ()


@dataclass(frozen=True)
class _Declared:
    argument: KernelArgument
    is_stream: bool
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        words = [f"np.{self.dtype}", *[f"shape={self.shape}"] * bool(self.shape)]
        return f"{self.argument.name}={'Stream' if self.is_stream else 'Param'}({', '.join(words)})"


def region_of(
    instance: IdiomInstance, seen: Observed, taken: Collection[str]
) -> tuple[ExtractedRegion, list[Any]]:
    """With sample arguments, if the run kept any."""
    where = instance.function.strip("<>").replace("module", Path(instance.file).stem)
    name = identifier(f"{identifier(where.rpartition('.')[2], ())}_line{instance.line}", taken)
    try:
        if isinstance(seen.place, Site):
            draft = draft_of_site(seen.place, seen.facts, seen.samples)
        else:
            draft = draft_of_loop(seen.place, list(seen.names), seen.facts, seen.samples)
        return _region(name, instance, draft)
    except NoKernel as why:
        refusal = str(why)
    except (LookupError, TypeError, ValueError, SyntaxError, OverflowError) as error:
        # A program can hold any Python, and one odd expression must not cost the whole run.
        refusal = f"the advisor cannot write this form as a kernel ({error})"
    return ExtractedRegion(refusal, name), []


def _region(name: str, instance: IdiomInstance, draft: Draft) -> tuple[ExtractedRegion, list[Any]]:
    """Under the first declarations that build. If none do, raises the first refusal."""
    refusals = []
    for length, declared in islice(_declarations(draft), _MOST_TRIES):
        source = _source(name, instance, draft, declared)
        try:
            graph = _graph_of(source, declared)
            if draft.dtype and graph.results[0].dtype != draft.dtype:
                cast = replace(draft, value=f"({draft.value}).astype(np.{draft.dtype})")
                graph = _graph_of(source := _source(name, instance, cast, declared), declared)
        except KernelError as error:
            refusals.append(error.problem + f". Instead: {error.instead}" * bool(error.instead))
        except (StreamhwError, NoKernel) as error:
            refusals.append(str(error))
        else:
            size, data = instance.main.bytes, graph_as_data(graph)
            return ExtractedRegion("", name, source, data, length, size), _samples(declared)
    raise NoKernel(next(iter(refusals), "it has no array to stream"))


def _declarations(draft: Draft) -> Iterator[tuple[int, list[_Declared]]]:
    """A length, and arrays of that length as the streams: first those that stream the most."""
    arguments = list(draft.arguments.values())
    arrays = [each for each in arguments if each.fact.is_array and each.fact.size]
    choices: list[tuple[KernelArgument, ...]] = []
    for length in dict.fromkeys(each.fact.shape[0] for each in arrays):
        alike = [each for each in arrays if each.fact.shape[0] == length and not each.is_table]
        sizes = range(len(alike), max(0, len(alike) - 3), -1)
        choices += [some for size in sizes for some in combinations(alike, size)]
    for streams in sorted(choices, key=lambda some: -sum(each.fact.nbytes for each in some)):
        first, declared = streams[0].fact, []
        for each in arguments:
            is_stream = any(each is stream for stream in streams)
            shape = () if draft.is_flat and is_stream else each.fact.shape[is_stream:]
            declared.append(_Declared(each, is_stream, _dtype(each.fact, arrays), shape))
        yield first.size if draft.is_flat else first.shape[0], declared


def _dtype(fact: Fact, arrays: list[KernelArgument]) -> str:
    """A Python number whose type is still open takes that of the arrays."""
    if fact.itemsize or fact.dtype not in _PYTHON_NUMBERS:
        return fact.dtype
    return np.result_type(*(each.fact.dtype for each in arrays), fact.value).name


def _source(name: str, instance: IdiomInstance, draft: Draft, declared: list[_Declared]) -> str:
    origin = " ".join(f"{Path(instance.file).name}:{instance.line}: {instance.code}".split())
    renamed = (each for each in draft.arguments.values() if each.name != each.code)
    body = [*draft.lines, f"return {draft.value}"]
    imports = sorted({"numpy as np", *re.findall(r"\bscipy\.\w+", " ".join(body))})
    return "\n".join(
        [
            f"# Extracted by streamhw from {origin}",
            *(f"# {each.name} is {' '.join(each.code.split())}" for each in renamed),
            *["# Pass each array flat, with ravel()."] * draft.is_flat,
            *(f"import {each}" for each in imports),
            "\nimport streamhw\nfrom streamhw import Param, Stream\n\n",
            "@streamhw.kernel(",
            *(f"    {each}," for each in declared),
            ")",
            f"def {name}({', '.join(each.argument.name for each in declared)}):",
            *(f"    {line}" for line in body),
            "",
        ]
    )


def _graph_of(source: str, declared: list[_Declared]) -> Graph:
    for each in declared:
        if math.prod(each.shape) > _MOST_ELEMENTS:
            raise NoKernel(
                f"{math.prod(each.shape):,} elements of `{each.argument.code}` would have to be on "
                f"chip at once, and the advisor tries at most {_MOST_ELEMENTS:,}"
            )
    design = Design(_loaded(source))
    design.plan  # noqa: B018
    return design.traced


def _samples(declared: list[_Declared]) -> list[Any]:
    arrays = []
    for each in declared:
        fact, sample = each.argument.fact, each.argument.sample
        if not fact.is_array:
            arrays.append(np.asarray(fact.value or 0).astype(each.dtype))
        elif sample is None:
            return []
        else:
            values = np.frombuffer(sample[1], sample[0]).astype(each.dtype)
            whole = values.reshape(-1, *each.shape) if each.is_stream else values
            arrays.append(whole if each.is_stream else np.resize(values, each.shape))
    pairs = list(zip(arrays, declared, strict=True))
    length = min(len(array) for array, each in pairs if each.is_stream)
    return [array[:length] if each.is_stream else array for array, each in pairs]


def hand_over(
    advice: Advice, samples: dict[str, list[Any]], directory: Path
) -> tuple[list[dict[str, Any]], dict[Path, Content]]:
    """Every region that builds, since a loser is worth a sweep too, and the files to write."""
    handed = []
    contents: dict[Path, Content] = {}
    for instance, prediction in zip(advice.signature.instances, advice.predictions, strict=True):
        if region := instance.region:
            entry = {"file": instance.file, "line": instance.line, "refusal": region.refusal}
            entry["wins"] = prediction.mapped_to == "fpga"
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


def _loaded(source: str) -> Kernel:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "region.py").write_text(source, encoding="utf-8")
        return load_kernel(str(Path(folder, "region.py")))
