"""How much sooner the laptop config's kind of recipe reaches the loss at which the first release's ended.

Both train on the same shards, and are scored on the same held-out rows and masks: those of the older model,
with its two segments. The clock runs from the first step, compilation included, and stops for scoring.
"""

import argparse
import json
import statistics
import tempfile
import time

import jax
import numpy as np

import xlmindic
from xlmindic.config.study import build_study
from xlmindic.core.machine import keep_freed_memory
from xlmindic.core.mesh import make_mesh
from xlmindic.pretrain.batches import Rows
from xlmindic.pretrain.first_weights import first_weights
from xlmindic.pretrain.objective import Objective
from xlmindic.pretrain.program import HELD_OUT_MASK_RATE, Constants, Program
from xlmindic.report.terminal import print_table
from xlmindic.store.folder import RunFolder
from xlmindic.store.input_copies import InputCopies
from xlmindic.study.inputs import find_inputs
from xlmindic.study.milestone import Milestone
from xlmindic.study.pretraining import training_text

# The `uniscript` arm of configs/controls.toml at 877c7c9.
TEXT = {
    "languages": ["hi", "mr", "bn", "as", "gu", "pa", "or"],
    "arms": {"uniscript": {"scheme": "iso15919"}},
    "corpus": {
        "max_mb": {"as": 0.5, "gu": 0.5, "pa": 0.5},
        "sources": [{"hub": "HuggingFaceFW/fineweb-2", "subset": "{iso3}_{script}", "max_mb": 12}],
    },
    "tokenizer": {"vocab_size": 8000},
}
RELEASED = {
    "model": {"embedding_size": 64, "hidden_size": 128, "layers": 2, "heads": 4, "init": "fast"},
    "pretrain": {
        **{"steps": 3000, "batch_size": 16, "sequence_length": 128},
        **{"learning_rate": 2e-3, "warmup_steps": 200, "beta2": 0.98},
    },
}
NEW = {
    "model": {
        **{"family": "modernbert", "hidden_size": 128, "layers": 2, "heads": 4, "ffn_size": 256},
        **{"attention": ["local", "global"], "window": 2, "init": "cooccurrence"},
    },
    "pretrain": {
        **{"steps": 200, "batch_size": 8, "sequence_length": 128, "mask_rate": 0.25, "beta2": 0.98},
        **{"optimizer": "muon", "learning_rate": 5e-3, "warmup_steps": 10, "decay_steps": 100},
    },
}
WELL_RESOURCED, HELD_OUT_ROWS, SCORE_EVERY = ("hi", "mr", "bn", "or"), 64, 20


class Recipe:
    def __init__(self, tables, data, folder):
        study, run = TEXT | tables | {"data": data}, RunFolder(folder)
        arms = build_study(study, "the benchmark").arms
        [self.arm] = find_inputs(arms, InputCopies(run), Milestone.tokenizer)
        self.settings, self.tokenizer = self.arm.config.pretrain, self.arm.tokenizer
        self.model, self.text = self.arm.encoder(self.tokenizer.vocab_size), training_text(self.arm)

    def held_out(self, masking):
        """A batch for each language."""
        objective = Objective(self.tokenizer.special, masking, HELD_OUT_MASK_RATE, sentence_order=True)
        prepare, numbers = jax.jit(objective.prepare), np.arange(HELD_OUT_ROWS)
        rows = (self.text.held_out_rows(code, HELD_OUT_ROWS, numbers) for code in WELL_RESOURCED)
        batches = (prepare(jax.random.key(0), own, numbers, self.tokenizer.word_starts()) for own in rows)
        return [batch._replace(order=None) for batch in batches]

    def train(self, seed, held_out, scored_steps):
        """Yields the seconds so far, and the loss on [MASK] under each masking."""
        jax.clear_caches()
        program = Program(self.model, self.settings, self.tokenizer.special, make_mesh(jax.devices()[:1]))
        sums, size = jax.jit(program._loss), self.settings.batch_size
        constants, stop = Constants(np.int32(seed), self.tokenizer.word_starts()), np.zeros(1, np.int32)
        seconds, started = 0.0, time.perf_counter()
        state = program.start(first_weights(self.model, self.arm.config.model.init, seed, self.text))
        for step in range(1, self.settings.steps + 1):
            rows = self.text.training_rows(seed, range((step - 1) * size, step * size))
            state, _ = program.step(state, Rows(*rows), constants, stop)
            if step in scored_steps:
                jax.block_until_ready(state)
                seconds += time.perf_counter() - started
                yield (
                    seconds,
                    {
                        masking: statistics.mean(
                            float(sums(state.weights, each, None)[1]["mask_loss"] / each.hidden.sum())
                            for each in batches
                        )
                        for masking, batches in held_out.items()
                    },
                )
                started = time.perf_counter()


def race(old, new, seed, held_out):
    """The old run's seconds and loss, and the new run's seconds to that loss, under each masking."""
    [(seconds, targets)] = old.train(seed, held_out, [old.settings.steps])
    last = new.settings.steps
    curve = list(new.train(seed, held_out, range(last, last // 2 - 1, -SCORE_EVERY)))
    return {
        masking: {
            "old_seconds": seconds,
            "old_loss": target,
            "new_seconds": next((at for at, losses in curve if losses[masking] <= target), None),
            "new_loss": curve[-1][1][masking],
        }
        for masking, target in targets.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a data folder with corpus/LANG.*")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    keep_freed_memory()  # as `xlmindic study` does
    with tempfile.TemporaryDirectory() as folder:
        xlmindic.run_study(TEXT | RELEASED | {"data": arguments.data}, out=folder, until="tokenizer")
        jax.config.update("jax_enable_compilation_cache", False)
        old, new = (Recipe(tables, arguments.data, folder) for tables in (RELEASED, NEW))
        held_out = {masking: old.held_out(masking) for masking in ("token", "ngram")}
        races = [race(old, new, seed, held_out) for seed in range(arguments.seeds)]
    rows, ratios = [], {}
    for masking in held_out:
        own = [each[masking] for each in races]
        for seed, result in enumerate(own):
            rows.append(
                [masking, str(seed), *(f"{value:.2f}" if value else "never" for value in result.values())]
            )
        is_reached = all(each["new_seconds"] for each in own)
        old_total, new_total = (sum(each[key] or 0 for each in own) for key in ("old_seconds", "new_seconds"))
        ratios[masking] = old_total / new_total if is_reached else 0
    print_table("To the old run's final loss", ["masks", "seed", *races[0]["token"]], rows)
    print(json.dumps({"ratio": ratios["token"], "ratio_on_ngram_masks": ratios["ngram"], "races": races}))


if __name__ == "__main__":
    main()
