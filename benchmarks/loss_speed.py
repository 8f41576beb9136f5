"""Time the losses, forward and backward, against their peers, and measure their peak memory.

    pip install --no-deps pytopk
    OMP_NUM_THREADS=1 python benchmarks/loss_speed.py [smooth] [noised] [members] [binary] [memory]

Prints Markdown tables. A loss and its peer take turns on the same input, and each time is the
median over the turns, in processor time on one thread.
"""

import argparse
import importlib.util
import itertools
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from sktop import losses

BATCH = 256
TURNS = 7
SECONDS_PER_TURN = 0.03

Criterion = Callable[[Tensor, Tensor], Tensor]
Table = Iterator[Sequence[object]]


def unchecked(loss: torch.nn.Module) -> torch.nn.Module:
    """Turn off the checks of values, as the estimators do for most steps."""
    for module in loss.modules():
        module.check_values = False
    return loss


def seconds(criteria: Sequence[Criterion], scores: Tensor, labels: Tensor) -> list[float]:
    """Time one forward and backward pass of each criterion."""
    scores = scores.clone().requires_grad_()

    def turn(criterion: Criterion) -> float:
        start, calls = time.process_time(), 0
        while (elapsed := time.process_time() - start) < SECONDS_PER_TURN:
            scores.grad = None
            criterion(scores, labels).backward()
            calls += 1
        return elapsed / calls

    rounds = [[turn(criterion) for criterion in criteria] for _ in range(TURNS + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def batch(classes: int, std: float = 3.0, members: tuple[int, ...] = ()) -> tuple[Tensor, Tensor]:
    """Draw normal scores and uniform labels."""
    return std * torch.randn(*members, BATCH, classes), torch.randint(classes, (*members, BATCH))


def smooth() -> Table:
    yield "classes", "k", "τ", "cross-entropy, ms", "smooth top-k, ms", "ratio"
    cases = [(classes, 5, 1.0) for classes in (100, 1_000, 10_000, 100_000)]
    for classes, k, tau in [*cases, (1_000, 5, 0.01), (1_000, 20, 1.0), (1_000, 100, 1.0)]:
        peer, ours = seconds([F.cross_entropy, losses.SmoothTopKLoss(k, tau)], *batch(classes))
        yield f"{classes:,}", k, tau, f"{peer * 1e3:.2f}", f"{ours * 1e3:.2f}", f"{ours / peer:.1f}"


def noised() -> Table:
    if importlib.util.find_spec("pytopk") is None:
        raise SystemExit("The noised table needs its peer: pip install --no-deps pytopk")
    from pytopk import BalNoisedTopK

    yield "classes", "scores' deviation", "pytopk, ms", "noised top-k, ms", "times faster"
    criteria = [BalNoisedTopK(k=5, epsilon=0.2, n_sample=5), losses.NoisedTopKLoss(5, 0.2, 5)]
    for std, classes in itertools.product((3.0, 0.0), (10, 100, 1_000, 10_000)):
        peer, ours = seconds(criteria, *batch(classes, std))
        yield f"{classes:,}", std, f"{peer * 1e3:.2f}", f"{ours * 1e3:.2f}", f"{peer / ours:.1f}"


def members() -> Table:
    def cross_entropy(scores: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(scores.flatten(0, 1), labels.flatten())

    yield "classes", "cross-entropy, ms", "smooth top-k, ms", "noised top-k, ms"
    criteria = [
        cross_entropy,
        unchecked(losses.SmoothTopKLoss()),
        unchecked(losses.NoisedTopKLoss()),
    ]
    for classes in (50, 100, 150):
        times = seconds(criteria, *batch(classes, members=(8,)))
        yield classes, *(f"{t * 1e3:.2f}" for t in times)


def binary() -> Table:
    yield "loss", "256 rows, µs", "over BCE", "8 × 256 rows, µs", "over BCE"
    criteria = {
        "DeepTopPushLoss()": losses.DeepTopPushLoss(),
        "PatMatNPLoss()": losses.PatMatNPLoss(),
        'PatMatNPLoss(quantile="surrogate")': losses.PatMatNPLoss(quantile="surrogate"),
        "RecAtKLoss()": losses.RecAtKLoss(),
        "PrecAtRecLoss()": losses.PrecAtRecLoss(),
        "TauFPLLoss()": losses.TauFPLLoss(),
        "RankRegLoss()": losses.RankRegLoss(),
    }
    functions = [F.binary_cross_entropy_with_logits, *map(unchecked, criteria.values())]
    columns = [
        seconds(functions, 3 * torch.randn(shape), (torch.rand(shape) < 0.25).float())
        for shape in ((BATCH,), (8, BATCH))
    ]
    for i, name in enumerate(["binary_cross_entropy_with_logits", *criteria]):
        cells = [
            (f"{times[i] * 1e6:.0f}", f"{(times[i] - times[0]) * 1e6:+.0f}") for times in columns
        ]
        yield f"`{name}`", *itertools.chain(*cells)


def memory() -> Table:
    yield "loss, 10,000 classes", "peak memory, in multiples of the scores"
    cases = [
        ("cross-entropy", F.cross_entropy, 3.0),
        *((f"smooth top-k, k={k}", losses.SmoothTopKLoss(k), 3.0) for k in (5, 20, 100)),
        ("noised top-k", losses.NoisedTopKLoss(), 3.0),
        ("noised top-k, equal scores", losses.NoisedTopKLoss(), 0.0),
    ]
    for name, criterion, std in cases:
        scores, labels = batch(10_000, std)
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
            tracemalloc.start()
            criterion(scores.requires_grad_(), labels).backward()
            numpy_peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        # An operation's allocations count from its start, and its releases from its end.
        changes = sorted(
            (event.time_range.start if size > 0 else event.time_range.end, size)
            for event in trace.events()
            if (size := event.self_cpu_memory_usage)
        )
        peak = numpy_peak + max(itertools.accumulate(size for _, size in changes))
        yield name, f"{peak / scores.nbytes:.1f}"


def main() -> None:
    tables = {table.__name__: table for table in (smooth, noised, members, binary, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; default: all")
    names = parser.parse_args().tables or list(tables)
    if unknown := set(names) - set(tables):
        parser.error(f"no table named {', '.join(unknown)}; choose from {', '.join(tables)}")
    torch.set_num_threads(1)
    for name in names:
        torch.manual_seed(0)
        print(f"\n## {name}\n")
        for i, row in enumerate(tables[name]()):
            print("|", " | ".join(map(str, row)), "|", flush=True)
            if i == 0:
                print("|" + "---|" * len(row))


if __name__ == "__main__":
    main()
