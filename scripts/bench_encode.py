"""Time `encode` beside transformers + torch at its best: from text to a mean vector for each sentence.

DIR holds parallel/flores. torch gets SDPA and batches sorted by length, and each of its modes and batch
sizes is a side of its own. The sides take turns after one pass to compile, and the median round counts.
"""

import argparse
import functools
import json
import os
import statistics
import time

import numpy as np
import torch
import transformers
from torch_modes import ratio, torch_modes

import xlmindic
from xlmindic.core.machine import keep_freed_memory
from xlmindic.data.parallel import read_parallel
from xlmindic.report.terminal import print_table

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BATCH_SIZES = (32, 128)


@torch.inference_mode()
def in_torch(forward, tokenizer, device, batch_size, texts):
    ids = tokenizer(texts, truncation=True).input_ids
    order, vectors = np.argsort(list(map(len, ids))), []
    for first in range(0, len(texts), batch_size):
        rows = [ids[row] for row in order[first : first + batch_size]]
        batch = tokenizer.pad({"input_ids": rows}, return_tensors="pt").to(device)
        weights = batch.attention_mask / batch.attention_mask.sum(1, keepdim=True)
        vectors.append(torch.bmm(weights[:, None], forward(**batch).last_hidden_state.float())[:, 0])
    return torch.cat(vectors).cpu().numpy()[np.argsort(order)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=os.environ.get("XLMINDIC_DATA"), metavar="DIR")
    parser.add_argument("--model", default=ENCODER)
    parser.add_argument("--languages", default="hi,bn,en")
    parser.add_argument("--rows", type=int, default=200, help="of each language")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not arguments.data:
        parser.error("give --data, or set XLMINDIC_DATA")
    keep_freed_memory()  # it is for the whole process, so torch has it too
    transformers.logging.set_verbosity_error()
    parallel = read_parallel(
        f"{arguments.data}/parallel/flores", arguments.languages.split(","), arguments.rows
    )
    texts = [text for own in parallel.sentences.values() for text in own]

    sides = {"xlmindic": xlmindic.load(arguments.model).encode}
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModel.from_pretrained(arguments.model)
    for mode in torch_modes():
        run = functools.partial(in_torch, mode.prepare(model, dynamic=True), tokenizer, mode.device)
        sides |= {f"{mode}, batch {size}": functools.partial(run, size) for size in BATCH_SIZES}
    vectors, seconds = {}, {name: [] for name in sides}
    for _ in range(1 + arguments.rounds):
        for name, run in sides.items():
            started = time.perf_counter()
            vectors[name] = run(texts)
            seconds[name].append(time.perf_counter() - started)
    speeds = {name: len(texts) / statistics.median(times[1:]) for name, times in seconds.items()}
    gaps = {name: float(np.abs(found - vectors["xlmindic"]).max()) for name, found in vectors.items()}
    rows = [[name, f"{speeds[name]:,.1f}", f"{seconds[name][0]:.1f}", f"{gaps[name]:.0e}"] for name in sides]
    columns = ["", "sentences a second", "seconds of the first pass", "largest gap from ours"]
    print_table(f"{arguments.model}, {len(texts):,} sentences", columns, rows)
    print(json.dumps({"ratio": ratio(speeds), "sentences_per_second": speeds, "largest_gap": gaps}))


if __name__ == "__main__":
    main()
