"""The intervals to simulate, and their file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamhw.documents import load_json, require
from streamhw.errors import InputError
from streamhw.files import write_own_files
from streamhw.traces.sampling.features import DIMENSIONS, FEATURES, Floats
from streamhw.traces.sampling.intervals import DIVISIONS

FORMAT, VERSION = "streamhw-selection", 1
_MOST_BYTES = 16 << 20


class Representative(NamedTuple):
    cluster: int
    first_job: int
    jobs: int


@dataclass(frozen=True)
class Selection:
    #: The digest of the trace that it was made from.
    trace: str
    max_error: float
    division: str
    features: str
    centres: list[list[float]]
    #: One for each cluster, and then more, in the order in which they lower the error most.
    representatives: list[Representative]

    def clusters_of(self, vectors: Floats) -> np.ndarray:
        return nearest(vectors, np.array(self.centres))

    def save(self, path: Path) -> None:
        data = {"format": FORMAT, "version": VERSION, **asdict(self)}
        write_own_files({path: json.dumps(data) + "\n"})

    @staticmethod
    def load(path: Path) -> "Selection":
        found = load_json(Selection, path, FORMAT, VERSION, _MOST_BYTES, least=-np.inf)
        try:
            found._check()
        except InputError as error:
            raise InputError(f"cannot use {path}: {error}") from None
        return found

    def _check(self) -> None:
        require("max_error", self.max_error, 0 < self.max_error < 1, "between 0 and 1")
        require("division", self.division, self.division in DIVISIONS, " or ".join(DIVISIONS))
        require("features", self.features, self.features in FEATURES, " or ".join(FEATURES))
        count = len(self.centres)
        require("centres", self.centres, count > 0, "a list of one centre or more")
        for number, centre in enumerate(self.centres):
            fits = len(centre) == DIMENSIONS
            require(f"centres[{number}]", centre, fits, f"a list of {DIMENSIONS} numbers")
        clusters = {each.cluster for each in self.representatives[:count]}
        if missing := set(range(count)) - clusters:
            raise InputError(
                f"cluster {min(missing)} is not among the first {count} representatives,"
                " which must be one for each centre"
            )


def nearest(vectors: Floats, centres: Floats) -> np.ndarray:
    distances = (centres**2).sum(axis=1) - 2 * vectors @ centres.T
    return np.asarray(distances.argmin(axis=1))
