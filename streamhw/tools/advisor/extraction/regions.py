"""Finds declarations under which a draft is a kernel, and arguments to try it on."""

import math
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from pathlib import Path
from typing import Any

import numpy as np

from streamhw.api.design import Design
from streamhw.api.loading import load_kernel
from streamhw.ir.storing import graph_as_data
from streamhw.tools.advisor.extraction.drafts import (
    Draft,
    KernelArgument,
    NoKernel,
    draft_of_loop,
    draft_of_site,
    identifier,
)
from streamhw.tools.advisor.recognition.catalog import Fact
from streamhw.tools.advisor.recognition.loops import LoopStatement
from streamhw.tools.advisor.recognition.sites import Site
from streamhw.tools.advisor.signature import ExtractedRegion, IdiomInstance
from streamhw.util.errors import KernelError, StreamhwError

_MOST_TRIES = 6
#: Of an item or a parameter. Planning more takes long, and no FPGA would hold the result.
_MOST_ELEMENTS = 1 << 17
_PYTHON_NUMBERS = ("bool", "int", "float", "complex")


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
        return _region(name, instance, seen)
    except NoKernel as why:
        return ExtractedRegion(str(why), name), []
    except (LookupError, TypeError, ValueError, SyntaxError, OverflowError) as error:
        # A program can hold any Python, and one odd expression must not cost the whole run.
        return ExtractedRegion(
            f"the advisor cannot write this form as a kernel ({error})", name
        ), []


def _region(
    name: str, instance: IdiomInstance, seen: Observed
) -> tuple[ExtractedRegion, list[Any]]:
    if isinstance(seen.place, Site):
        draft = draft_of_site(seen.place, seen.facts, seen.samples)
    else:
        draft = draft_of_loop(seen.place, list(seen.names), seen.facts, seen.samples)
    refusals = []
    for length, declared in islice(_declarations(draft), _MOST_TRIES):
        source = _source(name, instance, draft, declared)
        try:
            graph = graph_as_data(_design_of(name, source, declared).traced)
        except KernelError as error:
            refusals.append(error.problem + f". Instead: {error.instead}" * bool(error.instead))
        except (StreamhwError, NoKernel) as error:
            refusals.append(str(error))
        else:
            return ExtractedRegion("", name, source, graph, length, instance.main.bytes), _samples(
                declared
            )
    return ExtractedRegion(next(iter(refusals), "it has no array to stream"), name), []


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
    return "\n".join(
        [
            f"# Extracted by streamhw from {origin}",
            *(f"# {each.name} is {' '.join(each.code.split())}" for each in renamed),
            *["# Pass each array flat, with ravel()."] * draft.is_flat,
            "import numpy as np\n\nimport streamhw\nfrom streamhw import Param, Stream\n\n",
            "@streamhw.kernel(",
            *(f"    {each}," for each in declared),
            ")",
            f"def {name}({', '.join(each.argument.name for each in declared)}):",
            *(f"    {line}" for line in draft.lines),
            "",
        ]
    )


def _design_of(name: str, source: str, declared: list[_Declared]) -> Design:
    for each in declared:
        if math.prod(each.shape) > _MOST_ELEMENTS:
            raise NoKernel(
                f"{math.prod(each.shape):,} elements of `{each.argument.code}` would have to be on "
                f"chip at once, and the advisor tries at most {_MOST_ELEMENTS:,}"
            )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.py")
        path.write_text(source, encoding="utf-8")
        design = Design(load_kernel(str(path)))
        design.plan  # noqa: B018
    return design


def _samples(declared: list[_Declared]) -> list[Any]:
    arrays = []
    for each in declared:
        fact, sample = each.argument.fact, each.argument.sample
        if not fact.is_array:
            arrays.append(np.asarray(fact.value or 0).astype(each.dtype))
        elif sample is None:
            return []
        else:
            values = np.frombuffer(sample[3], sample[0]).astype(each.dtype)
            whole = values.reshape(-1, *each.shape) if each.is_stream else values
            arrays.append(whole if each.is_stream else np.resize(values, each.shape))
    pairs = list(zip(arrays, declared, strict=True))
    length = min(len(array) for array, each in pairs if each.is_stream)
    return [array[:length] if each.is_stream else array for array, each in pairs]
