"""Other FCA counts and folds, each planned and modelled rather than extrapolated."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property

from streamhw.compiler.schedule.plan import Plan
from streamhw.compiler.schedule.planner import MOST_FCAS, Planner
from streamhw.devices import Device
from streamhw.estimate.point import Point
from streamhw.operators.base import Target

#: Proportional guesses at the most FCAs, before bisection takes over.
_GUESSES = 6


class Search:
    """Assumes that more FCAs never take less of the device."""

    def __init__(self, planner: Planner, target: Target, device: Device) -> None:
        self._planner = planner
        self._target = target
        self._device = device
        self._points: dict[tuple[int, int], Point] = {}

    def at(self, fcas: int, fold: int) -> Point:
        if (fcas, fold) not in self._points:
            plan = self._planner.plan(fcas, fold, self._target)
            self._points[fcas, fold] = Point(plan, self._device)
        return self._points[fcas, fold]

    @cached_property
    def folds(self) -> list[int]:
        """Rising from 1, about a third apart."""
        folds = [1]
        useful = self._planner.useful_folds(self._target)
        for fold in useful[1:]:
            if 3 * fold >= 4 * folds[-1] or fold == useful[-1]:
                folds.append(fold)
        return folds

    def least_fold(self, fcas: int) -> Point:
        too_small = 0
        for fold in self.folds:
            if self.at(fcas, fold).fits:
                between = range(too_small + 1, fold)
                steps = bisect_left(between, True, key=lambda each: self.at(fcas, each).fits)
                return self.at(fcas, between.start + steps)
            too_small = fold
        return min((self.at(fcas, fold) for fold in self.folds), key=lambda point: point.fill)

    def fewest(self, fold: int, enough: Callable[[Point], bool], at_most: int) -> Point:
        """The fewest FCAs that are enough, given that `at_most` are."""
        fewer = range(self._planner.planes, at_most, self._planner.planes)
        steps = bisect_left(fewer, True, key=lambda fcas: enough(self.at(fcas, fold)))
        return self.at(fewer.start + steps * fewer.step, fold)

    def most(self, fold: int) -> Point | None:
        """The most FCAs that fit at this fold."""
        planes = self._planner.planes
        fitting, too_many, lanes = 0, MOST_FCAS // planes + 1, 1
        known = len(self._points)
        while too_many - fitting > 1:
            point = self.at(lanes * planes, fold)
            fitting, too_many = (lanes, too_many) if point.fits else (fitting, lanes)
            # Area is nearly proportional to the count, so a few guesses close in.
            guess = math.floor(lanes / point.fill)
            if len(self._points) - known > _GUESSES:
                guess = (fitting + too_many) // 2
            lanes = min(max(guess, fitting + 1), too_many - 1)
        return self.at(fitting * planes, fold) if fitting else None


def choose_fold(planner: Planner, fcas: int, target: Target, device: Device) -> Plan:
    """The plan at the smallest fold that fits. If none does, the smallest plan."""
    return Search(planner, target, device).least_fold(fcas).plan
