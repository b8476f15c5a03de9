"""Refuse a run before a TPU is created for it: one that is not prepared, or too large for its workers."""

from __future__ import annotations

import argparse
import hashlib
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from xlmindic.core.errors import XlmindicError
from xlmindic.core.hardware import FREE_DISK_GIB, TPUS, tpu_type
from xlmindic.launch.tpu.cloud import GcloudError, Tpu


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
            raise XlmindicError(
                "name a study file after `--`, as in: -- configs/albert.toml --out gs://BUCKET/RUN"
            )
        parser = argparse.ArgumentParser("xlmindic study", add_help=False, allow_abbrev=False)
        parser.add_argument("--out", default="")
        parser.add_argument("--set", action="append", default=[])
        parser.add_argument("--arm")
        flags = parser.parse_known_args(arguments[1:])[0]
        if not flags.out.startswith("gs://"):
            raise XlmindicError(
                "give the study --out gs://BUCKET/RUN. A TPU's own disk is lost with the TPU."
            )
        return cls(
            file, hashlib.sha256(file.read_bytes()).hexdigest(), flags.out.rstrip("/"), flags.set, flags.arm
        )


def check_prepared(tpu: Tpu, study: Study, accelerator: str) -> None:
    arms = _read_prepared(tpu, study)["arms"]
    sizes = {name: arm["shard_bytes"] for name, arm in arms.items() if study.arm in (None, name)}
    generation, size = tpu_type(accelerator)
    if not sizes or generation not in TPUS:
        return
    largest, room = (
        max(sizes, key=sizes.__getitem__),
        (FREE_DISK_GIB + TPUS[generation].host_gib(size) / 2) * 2**30,
    )
    if sizes[largest] > room:
        raise XlmindicError(
            f"the shards of {largest} take {sizes[largest] / 2**30:.0f} GiB, and a worker of a {accelerator} "
            f"holds {room / 2**30:.0f} GiB, on its disk and in half of its memory. "
            "Cap the corpus, or choose another type."
        )


def _read_prepared(tpu: Tpu, study: Study) -> dict:
    url = f"{study.out}/_shared/prepared.json"
    try:
        text = tpu.read_object(url)
    except GcloudError as error:
        raise XlmindicError(f"could not read {url}, so no TPU was created. {error}") from None
    if text is None:
        raise _unprepared(study, "is not prepared")
    try:
        record = json.loads(text)
        if (record["format"], record["version"]) != ("xlmindic.prepared", 1):
            raise XlmindicError(
                f"{url} is from another version of xlmindic. Launch with the version that wrote it."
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
            raise XlmindicError(f"--arm {study.arm}: the prepared arms are {', '.join(record['arms'])}.")
    except (ValueError, KeyError, TypeError):
        raise _unprepared(study, "has a damaged _shared/prepared.json") from None
    return record


def _unprepared(study: Study, fault: str) -> XlmindicError:
    command = [".venv/bin/xlmindic", "study", str(study.file), "--out", study.out]
    command += [word for override in study.overrides for word in ("--set", override)]
    command += [*(["--arm", study.arm] if study.arm else []), "--until", "tokenizer"]
    return XlmindicError(
        f"{study.out} {fault}, so no TPU was created. Give --unprepared to go on regardless, "
        f"or prepare it on a CPU machine:\n{shlex.join(command)}"
    )
