"""Time the input pipeline on one core at 256 × 512, and its start-up on a corpus 1,000 times as large.

The shards are sparse files of the right sizes, with documents of 400 tokens. So this measures our own work,
with the checksums, and the page faults, and not a disk.
"""

import json
import os
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from xlmindic.core.checksums import checksum
from xlmindic.corpus import shards
from xlmindic.corpus.blocks import BlockWriter
from xlmindic.pretrain.batches import PackedCorpus, RowLayout
from xlmindic.report.terminal import print_table
from xlmindic.tokenizer.sentencepiece import SentencePieceTokenizer

TARGET = 2_000_000  # tokens a second
BATCH, LENGTH, VOCABULARY, DOCUMENT, LANGUAGES = 256, 512, 50_000, 400, 20


def block_sums(name, content):
    with Path(os.devnull).open("wb") as nowhere:
        (writer := BlockWriter(nowhere, name)).write(content)
    return writer.sums()


def write_corpus(folder, shard_count, documents):
    ends, zeros = ((np.arange(documents) + 1) * DOCUMENT).tobytes(), bytes(2 * documents * DOCUMENT)
    (folder / "ends").write_bytes(ends)
    checksums = {}
    sizes = {"n_tokens": documents * DOCUMENT, "n_documents": documents, "n_characters": documents}
    for language in range(LANGUAGES):
        (folder / str(language)).mkdir()
        for shard in range(shard_count):
            (folder / str(language) / f"{shard}.ends").hardlink_to(folder / "ends")
            with (folder / str(language) / f"{shard}.tokens").open("wb") as tokens:
                tokens.truncate(2 * sizes["n_tokens"])
            stem = f"{language}/{shard}"
            sums = block_sums(f"{stem}.tokens", zeros) + block_sums(f"{stem}.ends", ends)
            (folder / f"{stem}.sums").write_bytes(sums)
            checksums[f"{stem}.sums"] = checksum(sums)
    splits = {"train": [{"name": str(shard), **sizes} for shard in range(shard_count)], "held_out": []}
    content = {"vocab_size": VOCABULARY, "languages": dict.fromkeys(map(str, range(LANGUAGES)), splits)}
    shards.TokenCorpus.record(folder).write(**content, checksums=checksums)
    return LANGUAGES * shard_count * sizes["n_tokens"]


def start(folder):
    layout = RowLayout(LENGTH, SentencePieceTokenizer.special, paired=True)
    return PackedCorpus(shards.TokenCorpus.open(folder), layout, np.ones(VOCABULARY, bool), 2.0)


def measure(shard_count, documents, batches=100):
    with tempfile.TemporaryDirectory() as name:
        tokens = write_corpus(Path(name), shard_count, documents)
        tracemalloc.start()
        start(name)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        began = time.perf_counter()
        corpus = start(name)
        started = time.perf_counter()
        for step in range(batches):
            corpus.training_rows(0, range(step * BATCH, (step + 1) * BATCH))
        rate = batches * BATCH * LENGTH / (time.perf_counter() - started)
    return {
        "tokens": tokens,
        "start_seconds": started - began,
        "start_mb": peak / 1e6,
        "tokens_per_second": rate,
    }


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    results = [measure(1, 3_500), measure(50, 70_000)]
    formats = (",", ".3f", ".1f", ",.0f")
    rows = [
        [format(value, style) for value, style in zip(each.values(), formats, strict=True)]
        for each in results
    ]
    print_table("The input pipeline", ["corpus tokens", "start-up s", "start-up MB", "tokens/s"], rows)
    slowest = min(each["tokens_per_second"] for each in results)
    print(json.dumps({"of_target": slowest / TARGET, "results": results}))


if __name__ == "__main__":
    main()
