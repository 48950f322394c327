"""Each likelihood of a run beside the real BEAGLE's, in double precision, for the same calls."""

import ctypes
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhw import ToolError
from streamhw.phylo.mrbayes.hosting import BEAGLE
from streamhw.phylo.mrbayes.instance import (
    LIKELIHOODS,
    OPERATION_FIELDS,
    SCALING,
    SUCCESS,
    BeagleReply,
    Instance,
    Ints,
    Sizes,
)

#: Of a log-likelihood, for each taxon and site: what float32 is held to.
TOLERANCE = 1e-7
_NONE = -1
DOUBLE = 1 << 1
_LOG_SCALERS, _ONE_THREAD = 1 << 10, 1 << 14
_DETAILS_BYTES = 64
_WORKER = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import work; work()"


class Beagle:
    """The real BEAGLE, in a process that starts when it is first asked something.

    It checks few of its arguments, and there a crash ends nothing else.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._queue: list[tuple[str, tuple[Any, ...]]] = []

    def create(self, *sizes: int) -> int:
        """The number of a new instance, in double precision on one core."""
        resources, details = np.zeros(1, np.int32), np.zeros(_DETAILS_BYTES, np.uint8)
        flags = ctypes.c_long(_ONE_THREAD), ctypes.c_long(DOUBLE | _LOG_SCALERS)
        number, _ = self.ask("CreateInstance", *sizes, resources, 1, *flags, details)
        if number < 0:
            raise ToolError(f"BEAGLE could not make an instance: error {number}")
        return number

    def tell(self, function: str, *arguments: Any) -> None:
        """Queues a call that must succeed, until the next `ask`."""
        self._queue.append((function, arguments))

    def ask(self, function: str, *arguments: Any, result: int = 0) -> tuple[int, Any]:
        """The status, and the argument at the index `result` as the function has left it."""
        calls, self._queue = [*self._queue, (function, arguments)], []
        self._process = process = self._process or subprocess.Popen(
            [sys.executable, "-c", _WORKER, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Ctrl-C is for streamhw, which then closes it.
            start_new_session=True,
        )
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump((calls, result), process.stdin)
            process.stdin.flush()
            statuses, value = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            code = process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"status {code}"
            raise ToolError(
                f"the real BEAGLE has ended ({cause}). Only --check needs it."
            ) from None
        for (name, _), status in zip(calls, statuses[:-1], strict=False):
            if status != SUCCESS:
                raise ToolError(f"beagle{name} failed with error {status}")
        return statuses[-1], value

    def close(self) -> None:
        self._queue = []
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()


def work() -> None:
    """The other end of `Beagle.ask`."""
    try:
        library = ctypes.CDLL(BEAGLE)
    except OSError as error:
        sys.exit(f"BEAGLE cannot be loaded: {error}")
    with suppress(EOFError, BrokenPipeError):
        while True:
            calls, result = pickle.load(sys.stdin.buffer)
            statuses = []
            for function, arguments in calls:
                passed = (a.ctypes if isinstance(a, np.ndarray) else a for a in arguments)
                statuses.append(getattr(library, f"beagle{function}")(*passed))
            pickle.dump((statuses, arguments[result]), sys.stdout.buffer)
            sys.stdout.buffer.flush()


@dataclass
class Comparison:
    #: Likelihoods, and the calls that fetch one for each site.
    calls: int = 0
    mismatches: int = 0
    largest_error: float = 0
    #: The largest of the errors, each as a share of its own tolerance.
    largest_share: float = 0

    def add(self, found: float, expected: float, tolerance: float) -> None:
        error = 0 if found == expected else float(np.nan_to_num(abs(found - expected), nan=np.inf))
        self.calls += 1
        self.mismatches += error > tolerance
        self.largest_error = max(self.largest_error, error)
        self.largest_share = max(self.largest_share, error / tolerance)


class ComparedInstance:
    """Gives `inner`'s answers.

    MrBayes rescales less and less while the engine never underflows, so its plan is not followed:
    BEAGLE rescales every node, into the scale buffer that has the node's number.
    """

    def __init__(
        self, inner: Instance, sizes: Sizes, beagle: Beagle, comparison: Comparison
    ) -> None:
        self._inner, self._comparison, self._taxa = inner, comparison, sizes.tips
        self._total_scale = sizes.partials + sizes.compact
        self._beagle = beagle
        self._number = beagle.create(*sizes._replace(scales=self._total_scale + 1))
        self._weights = np.ones(sizes.patterns)
        self._children: dict[int, list[int]] = {}

    def call(self, function: str, *arguments: Any) -> BeagleReply | None:
        found = self._inner.call(function, *arguments)
        if function in SCALING:
            return found
        given = list(arguments)
        if function == "SetPatternWeights":
            (self._weights,) = given
        elif function == "UpdatePartials":
            given = [self._rescaling(given[0]), given[1], _NONE]
        elif function in LIKELIHOODS:
            given[-2] = self._scale_below(int(given[0][0]))
        expected = self._call(function, *given)
        if found and expected:
            weights = np.ones(1) if function in LIKELIHOODS else self._weights
            totals = (float(weights @ np.asarray(each.values)) for each in (found, expected))
            tolerance = TOLERANCE * self._taxa * float(self._weights.sum())
            self._comparison.add(next(totals), next(totals), tolerance)
        return found

    def _call(self, function: str, *arguments: Any) -> BeagleReply | None:
        given = self._number, *arguments
        if function not in (*LIKELIHOODS, "GetSiteLogLikelihoods"):
            self._beagle.tell(function, *given)
            return None
        values = np.zeros(1 if function in LIKELIHOODS else len(self._weights))
        derivatives = (None, None) if "Edge" in function else ()
        return BeagleReply(
            *self._beagle.ask(function, *given, values, *derivatives, result=len(given))
        )

    def _rescaling(self, operations: Ints) -> Ints:
        rows = operations.reshape(-1, OPERATION_FIELDS).copy()
        rows[:, 1], rows[:, 2] = rows[:, 0], _NONE
        self._children.update(zip(rows[:, 0].tolist(), rows[:, [3, 5]].tolist(), strict=True))
        return rows

    def _scale_below(self, root: int) -> Ints:
        nodes = [root]
        for node in nodes:
            nodes.extend(child for child in self._children[node] if child in self._children)
        self._call("ResetScaleFactors", self._total_scale)
        scales = np.array(nodes, np.int32)
        self._call("AccumulateScaleFactors", scales, len(nodes), self._total_scale)
        return np.array([self._total_scale], np.int32)
