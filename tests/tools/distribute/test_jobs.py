"""The queue, a device's limits, the fit of its costs and the cover of a grid by boxes."""

import math
from itertools import product

import numpy as np
import pytest

from streamhw.tools.distribute.fft3d import calls_for, transform
from streamhw.tools.distribute.history import fit
from streamhw.tools.distribute.jobs import JobQueue, StageSpec, Unfit
from streamhw.tools.distribute.matmul import MatrixProduct, boxes
from streamhw.tools.distribute.slots import Limits

STAGE = StageSpec("jobs", 200, job_bytes=10, batch_bytes=5)


@pytest.mark.parametrize("seed", range(10))
def test_the_queue_gives_the_longest_run_of_its_first_jobs_that_fits(seed):
    random = np.random.default_rng(seed)
    queue, waiting, taken = JobQueue(STAGE, range(200)), list(range(200)), []
    while waiting:
        most, memory = random.integers(1, 20), random.integers(15, 200)
        batch = queue.take(most, memory)
        neighbours = next(
            (n for n, job in enumerate(waiting) if job != waiting[0] + n), len(waiting)
        )
        assert list(batch) == waiting[: min(most, (memory - 5) // 10, neighbours)]
        del waiting[: len(batch)]
        taken.append(batch)
        if random.random() < 0.4:
            queue.give_back(back := taken.pop(random.integers(len(taken))))
            waiting[:0] = back
        assert len(queue) == len(waiting)


def test_transfers_overlap_only_where_three_batches_fit():
    limits = [Limits.of(STAGE, memory, overlaps=True) for memory in (44, 45, 315)]
    assert [(each.depth, each.jobs) for each in limits] == [(1, 3), (3, 1), (3, 10)]
    with pytest.raises(Unfit, match="one job takes 15 bytes"):
        Limits.of(STAGE, 14, overlaps=False)


@pytest.mark.parametrize("seed", range(10))
def test_a_fit_is_least_squares_in_which_older_timings_fade(seed):
    random = np.random.default_rng(seed)
    sizes = random.permutation(100)[:8] + 1
    times = 3 + 0.1 * sizes + random.normal(0, 0.1, 8)
    slope, fixed = np.polyfit(sizes, times, 1, w=np.sqrt(0.75 ** np.arange(8)[::-1]))
    cost = fit([(size, (time,)) for size, time in zip(sizes, times, strict=True)])
    assert (*cost.fixed, *cost.per_job) == pytest.approx((fixed, slope))


@pytest.mark.parametrize("times", [(9.0, 1.0), (1.0, 90.0)])
def test_a_fit_has_no_negative_part(times):
    cost = fit([(1, times[:1]), (2, times[1:])])
    assert min(*cost.fixed, *cost.per_job) == pytest.approx(0)


def test_boxes_cover_any_run_of_a_grid_in_order():
    grid = (2, 3, 4)
    cells = list(product(*map(range, grid)))
    for start, stop in product(range(25), repeat=2):
        found = list(boxes(range(start, stop), grid))
        assert [cell for box in found for cell in product(*box)] == cells[start:stop]
        assert len(found) <= 5


@pytest.mark.parametrize("seed", range(10))
def test_a_product_is_right_for_any_batches_in_any_order(seed):
    random = np.random.default_rng(seed)
    m, n, k = random.integers(1, 150, 3)
    a, b = (random.integers(9, size=shape).astype(np.float32) for shape in ((m, k), (k, n)))
    work = MatrixProduct(a, b, random.integers(10, 90, 3).tolist())
    work.begin()
    edges = np.unique([0, work.count, *random.integers(work.count, size=4)]).tolist()
    compute = work.routine.on_fpga(lambda arguments: [arguments[0] @ arguments[1]])
    for at in random.permutation(len(edges) - 1):
        tasks = work.calls(jobs := range(edges[at], edges[at + 1]))
        results = [compute(task.arguments) for task in tasks]
        arrays = [*(a for task in tasks for a in task.arguments), *(r for (r,) in results)]
        assert work.footprint(jobs) == sum(each.nbytes for each in arrays)
        for task, result in zip(tasks, results, strict=True):
            task.apply(result)
    assert (work.results()[0] == a @ b).all()


@pytest.mark.parametrize("size", [1, 2, 3, 8, 12, 17])
def test_butterflies_make_a_fourier_transform_in_the_calls_that_are_modelled(size):
    lines, lengths = np.random.default_rng(0).normal(size=(3, size)).astype(np.complex64), []

    def butterfly(arguments):
        even, odd, twiddle = arguments
        lengths.append(len(even))
        return [even + odd * twiddle, even - odd * twiddle]

    assert np.allclose(transform(butterfly, lines), np.fft.fft(lines), atol=1e-5 * math.sqrt(size))
    assert sorted(lengths) == sorted(n for calls, n in calls_for(size, 3) for _ in range(calls))
