"""`--jobs 2` beside two independent processes of one core each. It needs two idle cores, and Linux.

    python scripts/bench_jobs.py --data DIR [--mb 1000] [--only training|corpus]

Each side starts with an empty compilation cache, and is timed from its first import to its exit.
"""

import argparse
import collections
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from bench_corpus import real_lines, write_input

from xlmindic.config.schema import read_toml
from xlmindic.config.study import build_study
from xlmindic.launch.job_records import stored_jobs
from xlmindic.report.terminal import print_table
from xlmindic.store.folder import RunFolder
from xlmindic.store.input_copies import InputCopies
from xlmindic.study.inputs import find_inputs
from xlmindic.study.milestone import Milestone
from xlmindic.tokenizer.train import train_tokenizer

CORES = sorted(os.sched_getaffinity(0))[:2]
ONE_LANGUAGE = """
languages = ["hi"]
data = "data"
arms.uniscript.scheme = "iso15919"
tokenizer.vocab_size = 16000
"""


def together(folder, *commands):
    """Each command is its cores and its arguments, and gets a copy of folder/prepared as its run folder.

    Returns the seconds until all have ended, and the peak memory of the largest process, in MB.
    """
    for name in ("out", "cache"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for number in range(len(commands)):
        shutil.copytree(folder / "prepared", folder / f"out/{number}")
    started, peak = time.perf_counter(), 0
    with (folder / "log").open("w") as log:
        processes = [
            psutil.Popen(
                ["taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m", "xlmindic", "study",
                 "--out", f"out/{number}", *arguments],
                cwd=folder, env=os.environ | {"XLMINDIC_CACHE": str(folder / f"cache/{number}")},
                stdout=log, stderr=log,
            )
            for number, (cores, *arguments) in enumerate(commands)
        ]  # fmt: skip
        while running := [process for process in processes if process.poll() is None]:
            with contextlib.suppress(psutil.Error):
                family = [each for own in running for each in (own, *own.children(recursive=True))]
                peak = max(peak, *(each.memory_info().rss for each in family))
            time.sleep(0.5)
    if any(process.returncode for process in processes):
        sys.exit((folder / "log").read_text())
    return time.perf_counter() - started, peak / 1e6


def training(folder):
    """Pretraining and fine-tuning, with the untrained floor."""
    line = [sys.executable, "-m", "xlmindic", "study", "--out", "out/0", "--until", "tokenizer"]
    subprocess.run(line, cwd=folder, check=True, capture_output=True)
    shutil.move(folder / "out/0", folder / "prepared")
    until = "--until=evaluate"
    ours = together(folder, (CORES, until, "--jobs=2"))[0]
    arms = [
        ([core], until, f"--arm={arm}") for core, arm in zip(CORES, ("multiscript", "uniscript"), strict=True)
    ]
    by_hand = together(folder, *arms)[0]
    twice = together(folder, *(([core], until) for core in CORES))[0] / 2
    rows = [
        ["--jobs 2", f"{ours:.1f}", ""],
        ["two processes, an arm each", f"{by_hand:.1f}", f"{by_hand / ours:.2f}"],
        ["two processes, a whole study each", f"{twice:.1f}", f"{twice / ours:.2f}"],
    ]
    print_table("The built-in study's training", ["", "seconds for a study", "ours over it"], rows)
    return {"training": min(by_hand, twice) / ours, "training_by_arm": by_hand / ours}


def prepare_corpus(folder, lines, megabytes):
    """The tokenizer is put in place, so that only cleaning and encoding are left."""
    size = write_input({"hi": lines}, megabytes, folder / "data")
    (folder / "study.toml").write_text(ONE_LANGUAGE)
    with contextlib.chdir(folder):
        run, study = RunFolder("prepared"), build_study(read_toml("study.toml"), "study.toml")
        [arm] = find_inputs(study.arms, InputCopies(run), Milestone.tokenizer)
        train_tokenizer(
            ((line, 1) for line in lines), arm.pipeline, arm.config.tokenizer, arm.tokenizer_folder
        )
    return size


def corpus(folder, data, megabytes):
    lines, study = real_lines(data, folder / "real")["hi"], ("study.toml", "--until=tokenizer")
    small, size = (prepare_corpus(folder / f"{part}", lines, megabytes / part) for part in (5, 1))
    small_peak = together(folder / "5", (CORES, *study, "--jobs=2"))[1]
    ours, peak = together(folder / "1", (CORES, *study, "--jobs=2"))
    seconds = collections.Counter()
    for job in stored_jobs(RunFolder(folder / "1/out/0")):
        seconds[job["job"]["kind"]] += job.get("seconds", 0)
    twice = together(folder / "1", *(([core], *study) for core in CORES))[0] / 2
    rows = [
        ["--jobs 2", f"{size / ours:.1f}", ""],
        ["two processes, all of it each", f"{size / twice:.1f}", f"{twice / ours:.2f}"],
    ]
    print_table(f"Cleaning and encoding {size:,.0f} MB of Hindi", ["", "MB/s", "ours over it"], rows)
    rows = [[kind, f"{size / seconds[kind]:.0f}"] for kind in ("filter", "clean", "encode") if seconds[kind]]
    print_table("One job on one core", ["job", "MB/s"], rows)
    print(f"Peak of a process: {small_peak:.0f} MB on {small:,.0f} MB, and {peak:.0f} MB on {size:,.0f} MB.")
    return {"corpus": twice / ours, "memory_ratio": peak / small_peak}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", default=os.environ.get("XLMINDIC_DATA"), help="has corpus/hi.* and bn.*")
    parser.add_argument("--mb", type=float, default=1000)
    parser.add_argument("--only", choices=["training", "corpus"])
    arguments, found = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "corpus":
            found |= training(Path(scratch))
        if arguments.only != "training":
            found |= corpus(Path(scratch), arguments.data, arguments.mb)
    print(json.dumps({"ratio": min(found[key] for key in ("training", "corpus") if key in found), **found}))


if __name__ == "__main__":
    main()
