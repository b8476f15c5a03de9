"""Time the pretraining step beside transformers + torch at its best, on any device.

Both sides do a whole update: forward, backward, clipping and AdamW, on full rows. Ours also masks inside
the step; torch gets batches that are already masked. The sides take turns, and each one's fastest round
counts: they share one heap, whose growth would be charged to whichever side met it.
"""

import argparse
import json
import time

import jax
import numpy as np
from torch_modes import ratio, torch_modes

from xlmindic.config.training import ModelConfig, PretrainConfig
from xlmindic.core.machine import keep_freed_memory, keeping_all_memory
from xlmindic.core.mesh import batch_sharding, make_mesh, place, replicated
from xlmindic.hub.export import transformers_config
from xlmindic.models.families import bert_weights, encoder_config
from xlmindic.pretrain.batches import Rows
from xlmindic.pretrain.memory import fitted_here
from xlmindic.pretrain.program import Constants, Program
from xlmindic.report.terminal import print_table
from xlmindic.tokenizer.base import SpecialIds

SPECIAL = SpecialIds(pad=0, unk=1, cls=2, sep=3, mask=4)
FAMILIES = ("albert", "rembert", "modernbert")


def make_program(family, size):
    if size == "small":
        model, vocabulary, shape = ModelConfig(family, hidden_size=256, layers=4), 16_000, (16, 128)
    else:
        model = ModelConfig(family, layers=22 if family == "modernbert" else 12)
        vocabulary = 65_536 if family == "rembert" else 50_000
        shape = (2, 512) if jax.default_backend() == "cpu" else (32, 512)
    settings = PretrainConfig(batch_size=shape[0], sequence_length=shape[1])
    config = encoder_config(model, vocabulary, shape[1])
    return fitted_here(Program(config, settings, SPECIAL, make_mesh(jax.devices()[:1])))


def random_ids(program):
    shape = (program.settings.batch_size, program.settings.sequence_length)
    ids = np.random.default_rng(0).integers(5, program.model.vocab_size, shape, np.int32)
    ids[:, 0], ids[:, 1 - program.layout.gap :] = SPECIAL.cls, SPECIAL.sep
    return ids


def our_steps(program):
    ids, mesh = random_ids(program), program.mesh
    rows = place(Rows(ids, np.ones_like(ids)), batch_sharding(mesh))
    constants = place(Constants(np.int32(0), np.arange(program.model.vocab_size) % 3 > 0), replicated(mesh))
    stop = place(np.zeros(1, np.int32), batch_sharding(mesh))
    state = program.start(place(bert_weights(program.model, 0), replicated(mesh)))

    def run(count):
        nonlocal state
        for _ in range(count):
            state, _ = program.step(state, rows, constants, stop, None)
        jax.block_until_ready(state)

    return run


def torch_steps(program, mode):
    import torch
    import transformers

    device, albert = mode.device, program.model.family == "albert"
    # Only ModernBERT has it: its MLM head then runs on the masked positions alone, as ours does.
    keys = transformers_config(program.model, SPECIAL) | {"sparse_prediction": True}
    config = transformers.AutoConfig.for_model(**keys)
    kind = transformers.AutoModelForPreTraining if albert else transformers.AutoModelForMaskedLM
    model = kind.from_config(config).train()  # with SDPA, wherever transformers has it
    forward = mode.prepare(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    ids = torch.tensor(random_ids(program), device=device).long()
    chosen = torch.rand(ids.shape, device=device) < 0.15
    batch = {"input_ids": ids.masked_fill(chosen, SPECIAL.mask), "labels": ids.masked_fill(~chosen, -100)}
    if albert:
        batch["sentence_order_label"] = torch.randint(2, ids.shape[:1], device=device)

    def run(count):
        for _ in range(count):
            forward(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        mode.wait()

    return run


def tokens_per_second(program, sides, rounds, steps):
    seconds = {name: [] for name in sides}
    for run in sides.values():
        run(2)
    for _ in range(rounds):
        for name, run in sides.items():
            started = time.perf_counter()
            run(steps)
            seconds[name].append(time.perf_counter() - started)
    tokens = steps * program.settings.batch_size * program.settings.sequence_length
    return {name: tokens / min(times) for name, times in seconds.items()}


def measure(family, size, rounds):
    program = make_program(family, size)
    sides = {"xlmindic": our_steps(program)} | {
        str(mode): torch_steps(program, mode) for mode in torch_modes()
    }
    steps = 20 if program.platform != "cpu" else 3 if size == "small" else 1
    return tokens_per_second(program, sides, rounds, steps), str(program.compute.kernel)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=["small", "base"], default="small")
    parser.add_argument("--model", choices=FAMILIES, help="all by default")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    keep_freed_memory()  # as `xlmindic study` does. It is for the whole process, and torch gains by it too
    rates, kernels = {}, {}
    for family in [arguments.model] if arguments.model else FAMILIES:
        with keeping_all_memory():
            rates[family], kernels[family] = measure(family, arguments.size, arguments.rounds)
    ratios = {family: found for family, rate in rates.items() if (found := ratio(rate))}
    device = jax.devices()[0].device_kind
    print_table(
        f"Tokens a second, {arguments.size} size, on {device}",
        ["model", *next(iter(rates.values())), "ratio"],
        [
            [name, *(f"{v:,.0f}" for v in rate.values()), f"{ratios[name]:.2f}" if ratios else ""]
            for name, rate in rates.items()
        ],
    )
    summary = {"size": arguments.size, "device": device, "attention": kernels, "tokens_per_second": rates}
    print(json.dumps({"ratio": min(ratios.values(), default=None), **summary, "ratios": ratios}))


if __name__ == "__main__":
    main()
