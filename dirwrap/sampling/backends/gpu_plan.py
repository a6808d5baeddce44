"""How the GPU kernel divides a problem among blocks, and a block among its 128 threads."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from dirwrap.sampling.backends.kernel import Size
from dirwrap.sampling.request import Design
from dirwrap.sampling.tile import ceil_div

THREADS, WARPS = 128, 4
_PROCESSORS = 132  # the multiprocessors of an H100
# Blocks for each multiprocessor. Both numbers are multiples of two and of three, so no processor
# idles whether its registers hold two or three blocks at once. For sums, each extra block costs
# scratch memory. Stored draws have no such cost, and many short blocks finish more evenly.
_BLOCKS_A_PROCESSOR, _STORING_BLOCKS_A_PROCESSOR = 6, 24
# More classes would take so many registers that too few threads could run at once. A lattice needs
# more registers for each class.
_CLASSES_A_THREAD = {"independent": 7, "lattice": 5}
_DRAWS_OF_SET_UP = {"independent": 2, "lattice": 6}  # the work before the loop, counted in draws


class Plan(NamedTuple):
    """A block's threads along each axis, and the number of blocks that share a row's draws."""

    threads: Size
    splits: int


def plan(problem: Size, design: Design, *, stored: bool) -> Plan:
    """The plan that should be fastest, for draws that are `stored` or else summed."""
    blocks = _PROCESSORS * (_STORING_BLOCKS_A_PROCESSOR if stored else _BLOCKS_A_PROCESSOR)

    def cost(plan: Plan) -> float:
        duration = _duration(problem, design, *plan)
        if stored:
            # Threads that share a draw write to neighbouring addresses.
            return duration if plan.threads.draws == 1 else 1.2 * duration
        # Splits cost scratch and a launch to add them up, so they must win by a clear margin.
        return duration if plan.splits == 1 else 1.2 * duration + 20

    def plans(threads: Size) -> Iterator[Plan]:
        filling = max(blocks // ceil_div(problem.rows, threads.rows), 1)
        yield Plan(threads, min(filling, ceil_div(problem.draws, threads.draws)))
        if not stored:
            yield Plan(threads, 1)

    return min(
        (one for threads in divisions(problem.classes, design) for one in plans(threads)), key=cost
    )


def divisions(classes: int, design: Design) -> Iterator[Size]:
    """Every way to divide a block's threads so that each thread's classes fit in its registers.

    If no division fits, all the threads go to the classes.
    """
    for threads in map(Size._make, itertools.product([2**i for i in range(8)], repeat=3)):
        fits = (
            ceil_div(classes, threads.classes) <= _CLASSES_A_THREAD[design]
            or threads.classes == THREADS
        )
        # A sum across warps goes through shared memory, so the classes span one warp or all four.
        whole_warps = max(threads.draws, threads.rows) >= WARPS or threads.classes == THREADS
        if math.prod(threads) == THREADS and fits and whole_warps:
            yield threads


def _duration(problem: Size, design: Design, threads: Size, splits: int) -> float:
    """An estimate from instruction counts, in units of the time one block takes for one variate."""
    # With only one block, a processor waits for its own results about half of the time.
    turns = max(ceil_div(splits * ceil_div(problem.rows, threads.rows), _PROCESSORS), 2)
    steps = _DRAWS_OF_SET_UP[design] + ceil_div(problem.draws, splits * threads.draws)
    # Each halving of a class reduction costs a few shuffles.
    step = ceil_div(problem.classes, threads.classes) + 0.2 + 0.05 * math.log2(threads.classes)
    return turns * steps * step
