#!/usr/bin/env python3
"""Races each job on each shape through the crate, the command and Python, and ranks the cells.

Dense columns are standardised and correlated. A cell's peer is the fastest that reaches our J.
One that is stopped counts as if it had finished then, so such a ratio is a lower bound.
The crate's time is what the command reports for its calls. The command is timed as a whole process,
and its peer also loads the arrays and writes any predictions, but is not charged for starting.
A process takes longer to start than 100 x 5 to fit, so that shape is raced from Python alone.
So is sparse data, whose files `race.py` times.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy
from fits import make_data, standardise
from inputs import Arrays, Table, make_table, one_hot
from jobs import Job, jobs_for, make_targets, make_zipf
from scipy import sparse
from sklearn.linear_model import Ridge

SHAPES = "100x5,20000000x4,1000000x100,50000x2000,500x20000,sparse,categorical"
LAYOUTS = ["f32 rows", "f64 columns", "f64 rows", "f32 columns"]
SAME_COST = 1e-5
NO_PEER = "no peer within"


@dataclass
class Cell:
    name: str
    seconds: float
    peer: str
    peer_seconds: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    def __str__(self) -> str:
        return f"{self.name:58}{1e3 * self.seconds:10.2f} ms{self.ratio:7.1f}x  {self.peer}"


def timed(work: Callable[[], Any], budget: float = 0.5) -> tuple[float, Any]:
    """The median of as many runs as fit in `budget` seconds, and what the last one gave."""
    times: list[float] = []
    while len(times) < 200 and sum(times) < budget:
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return statistics.median_low(times), result


def apart(work: Callable[[], Any], limit: float) -> Any:
    """What `work` gives in a process of its own, or None if it fails or outlasts `limit`."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(work()))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(limit) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def attempt(job: Job, model: Any, x: Any, y: Any) -> tuple[float, Any]:
    """The seconds that a model takes, and its intercept and coefficients."""
    if job.method != "fit":
        model.fit(x[:500], y[:500])
    arguments = (x, y) if job.method in ("fit", "score") else (x,)
    return timed(partial(getattr(model, job.method), *arguments))[0], (
        model.intercept_,
        model.coef_,
    )


def fastest_peer(job: Job, x: Any, y: Any, ours: float, theta: Any) -> tuple[str, float]:
    limit = max(1, 2 * ours, min(20 * ours, 8))
    best, cost = (f"{NO_PEER} {limit:.1f} s", limit), cache(lambda: job.cost(x, y, *theta))
    for name, model in job.peers.items():
        seconds, theirs = apart(partial(attempt, job, model, x, y), best[1] + 1) or (limit, ())
        if seconds < best[1] and (
            not job.has_one_optimum or job.cost(x, y, *theirs) <= cost() * (1 + SAME_COST)
        ):
            best = name, seconds
    return best


def command_cells(
    binary: str, job: Job, files: Arrays | Table, rows: int, folder: str
) -> tuple[list[tuple[str, float, float]], Any]:
    """Each interface, its seconds, and what its peer spends besides the job; and what it fitted."""
    data, besides = [files.path, *files.target(job.target)], files.loading
    fit = [binary, "fit", *data, *files.choice, "--device", "cpu", "--json", *job.flags.split()]
    run, model = partial(subprocess.check_output, stderr=subprocess.DEVNULL), f"{folder}/model.json"
    if job.method == "fit":
        seconds, printed = timed(partial(run, fit))
        found = json.loads(printed)
        cells = [("command", seconds, besides)]
        if isinstance(files, Arrays):
            cells.insert(0, ("crate", sum(found["seconds"].values()), 0.0))
        return cells, (found["intercept"], files.coefficients(found))
    run([*fit, "-o", model])
    command = [binary, "score", model, *data]
    if job.method != "score":
        command = [binary, "predict", model, files.path]
        besides += seconds_to_write(rows, 1 if job.method == "predict" else 3)
    apply = partial(subprocess.run, command, stdout=subprocess.DEVNULL, check=True)
    return [("command", timed(apply)[0], besides)], None


def plot_with_peers(x: Any, y: Any, path: str) -> None:
    """A ridge fit and its score, with plots of some residuals and of its coefficients."""
    from matplotlib.figure import Figure

    model = Ridge().fit(x, y)
    fitted, figure = model.predict(x[:1500]), Figure()
    first, second, third = figure.subplots(3)
    first.set_title(f"R² {model.score(x, y):.4f}")
    first.scatter(fitted, y[:1500] - fitted)
    second.hist(y[:1500] - fitted)
    third.barh(range(min(20, x.shape[1])), numpy.sort(abs(model.coef_))[-20:])
    figure.savefig(path)


def report_cell(binary: str, shape: str, x: Any, y: Any, files: Arrays, folder: str) -> Cell:
    fit = [binary, "fit", files.path, *files.target("amount"), "--l2", str(1 / len(y))]
    ours = timed(partial(subprocess.check_output, [*fit, "--report", f"{folder}/fit.html"]))[0]
    plot = partial(plot_with_peers, x, y, f"{folder}/fit.svg")
    theirs = apart(lambda: min(timed(plot)[0] for _ in range(2)), 120) + files.loading
    return Cell(f"report, {shape}, command", ours, "scikit-learn and Matplotlib", theirs)


def seconds_to_write(rows: int, columns: int) -> float:
    import polars

    values = numpy.random.default_rng(0).random((rows, columns))
    values[:, 0] = values[:, 0] > 0.5 if columns > 1 else values[:, 0]
    return timed(partial(polars.DataFrame(values).write_csv, os.devnull), 0.01)[0]


def generate(rows: int, columns: int, path: str) -> None:
    random = numpy.random.default_rng(0)
    table = random.standard_normal((rows, columns + 1), dtype=numpy.float32)
    table[:, -1] += table[:, :-1] @ random.standard_normal(columns, dtype=numpy.float32)
    with open(path, "wb") as file:
        numpy.save(file, table)
        os.fsync(file.fileno())


def race_shape(
    binary: str, shape: str, turn: int, wanted: list[str], folder: str
) -> Iterator[Cell]:
    table = make_table() if shape == "categorical" else None
    if shape == "sparse" or table is not None:
        base, layouts = make_zipf() if table is None else one_hot(table), ["f64 CSR"]
    else:
        rows, columns = map(int, shape.split("x"))
        base, layouts = standardise(make_data(rows, columns, "squared")[0]), LAYOUTS
        if rows > 100 and (not wanted or "generate" in wanted):
            path = f"{folder}/made.npy"
            made = timed(partial(subprocess.check_output, [binary, "generate", shape, "-o", path]))
            theirs = timed(partial(generate, rows, columns, path))[0]
            yield Cell(f"generate, {shape}, command", made[0], "NumPy", theirs)
    targets = make_targets(base)
    for place, layout in enumerate(layouts):
        jobs = [
            job
            for index, job in enumerate(jobs_for(base))
            if job.everywhere or (index + turn) % len(layouts) == place
        ]
        jobs, x = [job for job in jobs if not wanted or job.name in wanted], base
        files: Arrays | Table | None = None if table is None else Table(table, targets, folder)
        if jobs and not sparse.issparse(base):
            x = numpy.asarray(base, f"float{layout[1:3]}", order="C" if "rows" in layout else "F")
            files = Arrays(x, targets, folder) if len(x) > 100 else None
        if isinstance(files, Arrays) and place == 0 and not wanted:
            yield report_cell(binary, shape, x, targets["amount"].astype(x.dtype), files, folder)
        for job in jobs:
            y, name = targets[job.target].astype(x.dtype), f"{job.name}, {shape}, {layout}"
            ours: list[tuple[str, float, float]] = []
            theta = None
            if job.flags and files:
                ours, theta = command_cells(binary, job, files, len(y), folder)
            if job.python is not None:
                seconds, theta = apart(partial(attempt, job, job.python, x, y), 120)
                ours.append(("Python", seconds, 0))
            if ours:
                peer, theirs = fastest_peer(job, x, y, max(own[1] for own in ours), theta)
                for interface, seconds, besides in ours:
                    yield Cell(f"{name}, {interface}", seconds, peer, theirs + besides)


def show_summary(cells: list[Cell]) -> None:
    """The ratios by job and shape, over layouts and interfaces; the worst cells; and the means."""
    groups: dict[str, dict[str, list[Cell]]] = {}
    for cell in cells:
        job, shape, *_ = cell.name.split(", ")
        groups.setdefault(job, {}).setdefault(shape, []).append(cell)
    shapes = list(dict.fromkeys(cell.name.split(", ")[1] for cell in cells))

    def mean(own: list[Cell]) -> str:
        bound = "≥" if any(cell.peer.startswith(NO_PEER) for cell in own) else ""
        return f"{bound}{statistics.geometric_mean(cell.ratio for cell in own):.1f}" if own else ""

    print("\n| Job |", " | ".join(shapes), "|\n|---|" + "--:|" * len(shapes))
    for job, row in groups.items():
        print(f"| {job} |", " | ".join(mean(row.get(shape, [])) for shape in shapes), "|")
    print("\nThe worst cells", *sorted(cells, key=lambda cell: cell.ratio)[:20], sep="\n")
    for interface in ("crate", "command", "Python", ""):
        if own := [cell for cell in cells if cell.name.endswith(interface)]:
            print(f"Geometric mean of {len(own)} {interface or 'in all'}: {mean(own)}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the schuss binary")
    parser.add_argument(
        "--shapes", default=SHAPES, help="ROWSxCOLS, sparse or categorical, separated by commas"
    )
    parser.add_argument("--jobs", default="", help="names, separated by commas")
    arguments, cells = parser.parse_args(), []
    warnings.simplefilter("ignore")
    wanted = [name for name in arguments.jobs.split(",") if name]
    with tempfile.TemporaryDirectory() as folder:
        for shape in arguments.shapes.split(","):
            turn = SHAPES.split(",").index(shape) if shape in SHAPES.split(",") else 0
            for cell in race_shape(arguments.binary, shape, turn, wanted, folder):
                print(cell, flush=True)
                cells.append(cell)
    show_summary(cells)


if __name__ == "__main__":
    main()
