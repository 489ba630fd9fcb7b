"""Calibrates this machine, and then compares each model's predicted time with its measured and its tuned time.

Usage: costs.py BERTH FOLDER...

BERTH is the command's binary. Each folder has a model.onnx and a test_data_set_0. Everything runs on one CPU thread,
with an empty cache of its own, and the table is printed as Markdown.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 3


def measure(berth: str, command: str, folder: Path, *flags: str) -> dict[str, float]:
    inputs = ["--inputs", str(folder / "test_data_set_0"), "--threads", "1", "--pin", "*=cpu", "--json"]
    result: dict[str, float] = json.loads(
        subprocess.check_output([berth, command, str(folder / "model.onnx"), *inputs, *flags])
    )
    return result


def main() -> None:
    berth, folders = sys.argv[1], [Path(name) for name in sys.argv[2:]]
    subprocess.run([berth, "calibrate"], check=True, stdout=subprocess.DEVNULL)
    # Rounds over all the models keep a spell of noise from spoiling every time of one.
    rounds = [[measure(berth, "bench", folder, "--iterations", "9") for folder in folders] for _ in range(ROUNDS)]
    untuned = [sorted(runs, key=lambda run: run["median_ns"])[ROUNDS // 2] for runs in zip(*rounds)]
    errors = [run["predicted_ns"] / run["median_ns"] - 1 for run in untuned]
    print("| Model | Predicted | Measured | Error | Tuned ÷ untuned |\n|---|--:|--:|--:|--:|")
    for folder, run, error in zip(folders, untuned, errors):
        gained = measure(berth, "tune", folder)["speedup"] > 1
        # Fresh processes take turns, so that the ratio does not rest on the tuner's own word.
        ratios = [
            measure(berth, "bench", folder, "--iterations", "9")["median_ns"]
            / measure(berth, "bench", folder, "--iterations", "9", "--no-cache")["median_ns"]
            for _ in range(ROUNDS if gained else 0)
        ]
        tuned = f"{statistics.median(ratios):.2f}" if gained else "unchanged"
        times = f"{run['predicted_ns'] / 1e6:.3g} ms | {run['median_ns'] / 1e6:.3g} ms"
        print(f"| `{folder.name}` | {times} | {error:+.0%} | {tuned} |", flush=True)
    sizes = [abs(error) for error in errors]
    print(f"\nThe median error is {statistics.median(sizes):.0%}, and the largest {max(sizes):.0%}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["BERTH_CACHE"] = cache
        main()
