"""Refuse a run before a TPU is created for it: one that is not prepared, or too large for its workers."""

from __future__ import annotations

import argparse
import hashlib
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from tpu_cloud import GcloudError, LaunchError, Tpu

_FREE_DISK = 75 * 2**30  # of 100 GiB, after the system and .venv
# Of one worker, by type or else by generation, as in xlmindic/pretrain/absent_devices.py.
_MEMORY_GB = {"v3": 340, "v4": 407, "v5p": 448, "v5litepod": 192, "v6e": 720}
_MEMORY_GB |= {"v5litepod-1": 48, "v5litepod-8": 384, "v6e-1": 176, "v6e-8": 1440}


@dataclass(frozen=True)
class Study:
    file: Path
    sha256: str
    out: str
    overrides: list[str]
    arm: str | None

    @classmethod
    def parse(cls, arguments: list[str]) -> Study:
        """From the arguments of `xlmindic study`."""
        if not arguments or not (file := Path(arguments[0])).is_file():
            raise LaunchError(
                "name a study file after `--`, as in: -- configs/albert.toml --out gs://BUCKET/RUN"
            )
        parser = argparse.ArgumentParser("xlmindic study", add_help=False, allow_abbrev=False)
        parser.add_argument("--out", default="")
        parser.add_argument("--set", action="append", default=[])
        parser.add_argument("--arm")
        flags = parser.parse_known_args(arguments[1:])[0]
        if not flags.out.startswith("gs://"):
            raise LaunchError("give the study --out gs://BUCKET/RUN. A TPU's own disk is lost with the TPU.")
        return cls(
            file, hashlib.sha256(file.read_bytes()).hexdigest(), flags.out.rstrip("/"), flags.set, flags.arm
        )


def check_prepared(tpu: Tpu, study: Study, accelerator: str) -> None:
    arms = _read_prepared(tpu, study)["arms"]
    sizes = {name: arm["shard_bytes"] for name, arm in arms.items() if study.arm in (None, name)}
    memory = _MEMORY_GB.get(accelerator) or _MEMORY_GB.get(accelerator.partition("-")[0])
    if not sizes or not memory:
        return
    largest, room = max(sizes, key=sizes.get), _FREE_DISK + memory * 10**9 // 2
    if sizes[largest] > room:
        raise LaunchError(
            f"the shards of {largest} take {sizes[largest] / 2**30:.0f} GiB, and a worker of a {accelerator} "
            f"holds {room / 2**30:.0f} GiB, on its disk and in half of its memory. "
            "Cap the corpus, or choose another type."
        )


def _read_prepared(tpu: Tpu, study: Study) -> dict:
    url = f"{study.out}/_shared/prepared.json"
    try:
        text = tpu.read_object(url)
    except GcloudError as error:
        raise LaunchError(f"could not read {url}, so no TPU was created. {error}") from None
    if text is None:
        raise _unprepared(study, "is not prepared")
    try:
        record = json.loads(text)
        if (record["format"], record["version"]) != ("xlmindic.prepared", 1):
            raise LaunchError(
                f"{url} is from another version of xlmindic. Launch from the checkout that wrote it."
            )
        if record["study_sha256"] != study.sha256:
            raise _unprepared(study, f"was prepared from another study file than {study.file} now is")
        if record["overrides"] != study.overrides:
            raise _unprepared(
                study, f"was prepared with other --set values ({shlex.join(record['overrides']) or 'none'})"
            )
        if waiting := [arm for arm in record["unprepared_arms"] if study.arm in (None, arm)]:
            raise _unprepared(study, f"is not prepared for {', '.join(waiting)}")
        if study.arm not in (None, *record["arms"]):
            raise LaunchError(f"--arm {study.arm}: the prepared arms are {', '.join(record['arms'])}.")
    except (ValueError, KeyError, TypeError):
        raise _unprepared(study, "has a damaged _shared/prepared.json") from None
    return record


def _unprepared(study: Study, fault: str) -> LaunchError:
    command = [".venv/bin/xlmindic", "study", str(study.file), "--out", study.out]
    command += [word for override in study.overrides for word in ("--set", override)]
    command += [*(["--arm", study.arm] if study.arm else []), "--until", "tokenizer"]
    return LaunchError(
        f"{study.out} {fault}, so no TPU was created. Give --unprepared to go on regardless, "
        f"or prepare it on a CPU machine:\n{shlex.join(command)}"
    )
