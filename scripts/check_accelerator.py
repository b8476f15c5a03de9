"""Check this machine's TPU or GPU in ten minutes, with no network or data, and write one JSON file.

Each part is a process with a time limit, so that one that fails or hangs does not stop the others.
"""

import argparse
import contextlib
import csv
import datetime
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from xlmindic.core.accelerators import may_use_accelerator
from xlmindic.core.files import write_text

SCRIPTS = Path(__file__).resolve().parent
TAIL = 3000  # characters of a failed part's output


def parts():
    """Each one's arguments to Python, and its share of the time. What one leaves goes to the rest."""
    size = "base" if may_use_accelerator() else "small"
    return {
        "doctor": (["-m", "xlmindic", "doctor", "--json"], 3),
        "kernels": ([SCRIPTS / "bench_attention.py"], 2),
        "study": (["-m", "xlmindic", "study", "--out", "study"], 4),
        "training": ([SCRIPTS / "bench_train.py", "--model=modernbert", f"--size={size}", "--rounds=3"], 5),
        "finetuning": ([SCRIPTS / "bench_finetune.py", "--builtin", "--seeds=3", "--epochs=2"], 3),
    }


def run_part(arguments, folder, seconds):
    # A cache of its own, so that the times include compiling.
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "XLMINDIC_CACHE": str(folder / "cache")}
    started, stdout, stderr = time.monotonic(), folder / "stdout", folder / "stderr"
    with stdout.open("w") as out, stderr.open("w") as err:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=out, stderr=err, process_group=0
        )
    try:
        status = "failed" if process.wait(seconds) else "ok"
    except subprocess.TimeoutExpired:
        status = "timed out"
    finally:  # its children too, or they would keep the device from the next part
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    printed, said = stdout.read_text(errors="replace"), stderr.read_text(errors="replace")
    results = [
        json.loads(line) for line in printed.splitlines() if line.startswith("{") and line.endswith("}")
    ]
    return {
        "status": status,
        "seconds": round(time.monotonic() - started, 1),
        "result": results[-1] if results else None,
        "warnings": [line for line in said.splitlines() if line.startswith("warning: ")],
        "output": None if status == "ok" else (printed + said)[-TAIL:],
    }


def study_result(run):
    """Each arm's mean score, and how it was pretrained."""
    scores = list(csv.DictReader((run / "scores.csv").read_text("utf-8-sig").splitlines()))
    result = {}
    for log in sorted(run.glob("*/0/log.jsonl")):
        arm, last = log.parts[-3], json.loads(log.read_text().splitlines()[-1])
        mean = statistics.fmean(float(row["value"]) for row in scores if row["arm"] == arm)
        result[arm] = {"score": mean} | {key: last[key] for key in ("attention", "loss", "tokens_per_second")}
    return result


def main():
    known = parts()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="accelerator.json", metavar="FILE")
    parser.add_argument("--minutes", type=float, default=10, help="for all the parts; 10 by default")
    parser.add_argument("--only", action="append", choices=known, help="this part. Repeatable")
    arguments = parser.parse_args()
    left = {name: part for name, part in known.items() if name in (arguments.only or known)}
    deadline, found = time.monotonic() + 60 * arguments.minutes, {}
    record = {
        "format": "xlmindic.accelerator",
        "version": 1,
        "date": str(datetime.date.today()),
        "parts": found,
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, (command, share) in list(left.items()):
            seconds = (deadline - time.monotonic()) * share / sum(each for _, each in left.values())
            print(f"{name}: up to {seconds:.0f} s", flush=True)
            found[name] = part = run_part(command, Path(folder), seconds)
            if name == "study" and part["status"] == "ok":
                part["result"] = study_result(Path(folder, "study"))
            print(f"{name}: {part['status']} after {part['seconds']:.0f} s", flush=True)
            del left[name]
            record["ok"] = not left and all(each["status"] == "ok" for each in found.values())
            write_text(arguments.out, json.dumps(record, indent=2) + "\n")  # so that a Ctrl-C loses one part
    print(f"The results are in {arguments.out}.")
    sys.exit(not record["ok"])


if __name__ == "__main__":
    main()
