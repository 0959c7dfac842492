"""Fuzzy rules on 100,000 rows, against pyfuzzylite's vectorised evaluation."""

import json
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import fuzzylite
import numpy

ROWS = 100_000
ROOT = Path(__file__).parents[2]
FILES = [ROOT / "docs/fan.fll", *sorted(ROOT.glob("tests/fixtures/fuzzy/*.fll"))]


def evaluate(engine: Any, x: Any) -> None:
    engine.input_values = x
    with numpy.errstate(all="ignore"):
        engine.process()


def race_rules(binary: str) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    for path in FILES:
        engine = fuzzylite.FllImporter().from_file(path)
        ranges = numpy.transpose([variable.range for variable in engine.input_variables])
        x = numpy.random.default_rng(0).uniform(ranges[0], ranges[1], (ROWS, ranges.shape[1]))
        is_mamdani = isinstance(engine.output_variables[0].defuzzifier, fuzzylite.Centroid)
        bench = [binary, "bench", "--json", "--rules", str(path)]
        with tempfile.NamedTemporaryFile(suffix=".npy") as data:
            numpy.save(data.name, x)
            command = partial(
                subprocess.run,
                [binary, "fuzzy", str(path), data.name],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                check=True,
            )
            times = {
                "schuss, the crate": [json.loads(subprocess.check_output(bench))["seconds"]],
                "schuss, a whole process from NPY to CSV": timeit.repeat(
                    command, number=1, repeat=9
                ),
                "pyfuzzylite, arrays in memory": timeit.repeat(
                    partial(evaluate, engine, x), number=1, repeat=1 if is_mamdani else 9
                ),
            }
        results = [
            {"name": name, "seconds": statistics.median(own), "cost": 0}
            for name, own in times.items()
        ]
        yield f"{path.name}, {'Mamdani' if is_mamdani else 'Takagi-Sugeno'}, {ROWS} rows", results
