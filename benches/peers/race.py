#!/usr/bin/env python3
"""Races a schuss binary against its peers, in one run. A peer that is absent is skipped by name."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from steps import PEERS, SPARSE_PEERS

SIZES = {
    "cpu": "1200000x90,6000000x16,20000000x4,200000x512,50000x2000",
    "gpu": "2500000x100,16000000x16,500000x512,125000x2048",
}
BATCH_SIZES = [32, 256, 4096, 65536]
SPARSE_ENTRIES = 150
PEER_SECONDS = 60


def peer_steps(device: str, peer: str, *sizes: int) -> list[float] | str:
    """What `steps.py` prints, or why there is nothing."""
    script = Path(__file__).with_name("steps.py")
    command = [sys.executable, str(script), device, peer, *map(str, sizes)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=PEER_SECONDS)
    except subprocess.TimeoutExpired:
        return f"no result in {PEER_SECONDS} s"
    if done.returncode != 0:
        return (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1][:100]
    return [float(seconds) for seconds in done.stdout.split()]


def line(name: str, seconds: float, ours: float, remark: str = "") -> None:
    print(
        f"  {name:44}{1e3 * seconds:10.3f} ms{seconds / ours:7.1f}x  {remark}".rstrip(), flush=True
    )


def our_step(
    binary: str, device: str, rows: int, columns: int, more: str = "", loss: str = "squared"
) -> dict[str, Any]:
    flags = f"bench --json --loss {loss} --device {device} --size {rows}x{columns} {more}".split()
    result: dict[str, Any] = json.loads(subprocess.check_output([binary, *flags]))["results"][0]
    return result


def show_step(job: str, ours: dict[str, Any], device: str, peers: list[str], *sizes: int) -> None:
    """A peer that fails is taken off the list."""
    print(f"{job}, squared loss, {sizes[0]}x{sizes[1]} f32, on {ours['name']}")
    seconds = ours["step_seconds"]
    line("schuss", seconds, seconds, f"{ours['share_of_read']:.0%} of a streaming read")
    for peer in peers.copy():
        result = peer_steps(device, peer, *sizes)
        if isinstance(result, str):
            print(f"  {peer} skipped: {result}", flush=True)
            peers.remove(peer)
        else:
            line(peer, result[0], seconds)


def race_steps(binary: str, device: str, sizes: list[tuple[int, int]]) -> None:
    peers = list(PEERS[device])
    for size in sizes:
        ours = our_step(binary, device, *size)
        show_step("step", ours, device, peers, *size)
        halved = our_step(binary, device, *size, "--storage f16")
        line("schuss --storage f16", halved["step_seconds"], ours["step_seconds"])


def race_shared(binary: str, device: str, rows: int, columns: int) -> None:
    one = our_step(binary, device, rows, columns, "", "logistic")
    print(f"step for several models, {rows}x{columns} f32, on {one['name']}")
    line("one logistic model", one["step_seconds"], one["step_seconds"])
    for name, count, loss in (("logistic models", 16, "logistic"), ("classes", 10, "softmax")):
        many = our_step(binary, device, rows, columns, f"--models {count}", loss)
        line(f"{count} {name}", many["step_seconds"], one["step_seconds"])


def race_sparse(binary: str, device: str, rows: int, columns: int) -> None:
    ours = our_step(binary, device, rows, columns, f"--sparse {SPARSE_ENTRIES}")
    job = f"sparse step of {ours['values']} entries"
    show_step(job, ours, device, list(SPARSE_PEERS[device]), rows, columns, SPARSE_ENTRIES)


def race_batches(binary: str, rows: int, columns: int) -> None:
    sizes = [batch for batch in BATCH_SIZES if batch <= rows]
    flags = f"bench --json --loss squared --device gpu --size {rows}x{columns} --batch-size".split()
    timings = json.loads(subprocess.check_output([binary, *flags, ",".join(map(str, sizes))]))
    theirs = peer_steps("gpu", "PyTorch", rows, columns, *sizes)
    for index, ours in enumerate(timings["results"]):
        print(f"mini-batch step of {sizes[index]} from {rows}x{columns} f32, on {ours['name']}")
        line("schuss", ours["step_seconds"], ours["step_seconds"])
        if isinstance(theirs, str):
            print(f"  PyTorch skipped: {theirs}", flush=True)
        else:
            line("PyTorch", theirs[index], ours["step_seconds"])


def show(job: str, results: list[dict[str, Any]]) -> None:
    print(job)
    least = min(result["cost"] for result in results)
    for result in results:
        excess = f"J is {result['cost'] / least - 1:.0e} above the lowest" if least else ""
        line(result["name"], result["seconds"], results[0]["seconds"], excess)


def race_fits(binary: str, sizes: list[tuple[int, int]], only: str | None) -> None:
    from fits import race_epochs, race_fit

    for rows, columns in sizes if only != "epochs" else []:
        for loss in ("logistic", "squared"):
            show(f"fit, {loss} loss, {rows}x{columns}", race_fit(binary, rows, columns, loss))
    for rows, columns in sizes[:1] if only != "fits" else []:
        show(f"five epochs, logistic loss, {rows}x{columns}", race_epochs(binary, rows, columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the schuss binary")
    parser.add_argument("--device", choices=list(SIZES), default="cpu")
    parser.add_argument("--size", help="ROWSxCOLS, separated by commas")
    parser.add_argument("--sparse-size", default="200000x100000", help="ROWSxCOLS")
    parser.add_argument(
        "--only", choices=["steps", "sparse", "fits", "epochs", "models", "files", "rules"]
    )
    arguments = parser.parse_args()
    binary, device, only = arguments.binary, arguments.device, arguments.only
    pairs = (size.split("x") for size in (arguments.size or SIZES[device]).split(","))
    sizes = [(int(rows), int(columns)) for rows, columns in pairs]
    if only in (None, "steps"):
        race_shared(binary, device, *sizes[0])
        race_steps(binary, device, sizes)
    if only in (None, "sparse"):
        race_sparse(binary, device, *map(int, arguments.sparse_size.split("x")))
    if device == "gpu":
        if only in (None, "epochs"):
            race_batches(binary, *sizes[0])
        return
    try:
        if only in (None, "fits", "epochs"):
            race_fits(binary, sizes, only)
        if only in (None, "models"):
            from models import race_models

            for job, results in race_models(binary, *sizes[0]):
                show(job, results)
        if only in (None, "files"):
            from files import race_files

            for job, results in race_files(binary):
                show(job, results)
        if only in (None, "rules"):
            from rules import race_rules

            for job, results in race_rules(binary):
                show(job, results)
    except ImportError as error:
        print(f"the rest is skipped: {error}")


if __name__ == "__main__":
    main()
