"""What a study will need of a TPU or GPU, before there is one."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlmindic.config.study import Arm, Study
from xlmindic.core.errors import XlmindicError
from xlmindic.core.hardware import FREE_DISK_GIB, peak_flops
from xlmindic.core.languages import find_language
from xlmindic.core.mesh import make_mesh
from xlmindic.corpus.clean import sampling_probabilities
from xlmindic.corpus.shards import INT64, TokenCorpus, token_type
from xlmindic.corpus.slices import TYPICAL_COMPRESSION, language_bytes
from xlmindic.models.families import count_parameters
from xlmindic.pretrain import cost
from xlmindic.pretrain.absent_devices import Target
from xlmindic.pretrain.memory import StepMemory, find_remedy, fit_step
from xlmindic.pretrain.program import Program
from xlmindic.store.folder import RunFolder
from xlmindic.store.input_copies import InputCopies
from xlmindic.study.inputs import find_start
from xlmindic.study.shape import shape_of
from xlmindic.tokenizer.sentencepiece import SentencePieceTokenizer

# Rough figures, used only until the shards exist: a token is about four letters, of one to three bytes.
_BYTES_PER_TOKEN = {"Latn": 4.5, "Hans": 4.5, "Hant": 4.5, "Jpan": 5.5, "Kore": 5.5}
_BYTES_PER_TOKEN |= dict.fromkeys(("Arab", "Armn", "Cyrl", "Grek", "Hebr", "Thaa"), 7.5)
_BYTES_PER_INDIC_TOKEN = 11


@dataclass(frozen=True)
class _TextSize:
    text: float  # decides the language's share
    tokens: int
    documents: int = 0


@dataclass(frozen=True)
class LanguagePlan:
    share: float
    tokens_seen: int
    corpus_tokens: int
    passes: float


@dataclass(frozen=True)
class Plan:
    arm: str
    tpu: str | None
    gpu: str | None
    devices: int
    fits: bool
    microbatches: int
    attention: dict[str, str]  # the kernel of each kind of layer
    why_unfused: str | None
    gib_per_core: float
    capacity_gib: float
    estimated_cycles: int | None
    remedy: dict[str, Any] | None  # keys of [pretrain] with which it was compiled to fit
    remedy_gib_per_core: float | None
    parameters: int
    flops_per_step: int
    tokens: int
    utilisation: float  # assumed, never measured
    seconds_per_step: float
    hours: float  # for one model
    checkpoints_gib: float
    shards_gib: float | None
    disk_gib: float | None  # that a TPU's host has for shards
    memory_gib: float | None  # that it has for those beyond
    languages: dict[str, LanguagePlan]
    sizes_from: str


def plan_study(
    study: Study, target: Target, run: RunFolder, arm: str | None, utilisation: float
) -> list[Plan]:
    """A plan for each arm. Those that have the same step are compiled once."""
    compiled = functools.cache(lambda program: _fit(program, target))
    return [
        _plan(name, study.arms[name], run, target, compiled, utilisation) for name in study.choose_arms(arm)
    ]


def _fit(program: Program, target: Target) -> tuple[StepMemory, Any]:
    fit = fit_step(program, target.gib)
    return fit, None if fit.fits else find_remedy(program, target.gib)


def _plan(
    name: str, arm: Arm, run: RunFolder, target: Target, compiled: Callable, utilisation: float
) -> Plan:
    if arm.distil and not arm.mlm_steps:
        raise XlmindicError(f"`plan` covers pretraining, and the arm {name} is only distilled. Just run it.")
    start = find_start(arm, InputCopies(run))
    special = start.tokenizer.special if start else SentencePieceTokenizer.special
    mesh = make_mesh(target.devices, arm.pretrain.fsdp)
    program = Program(shape_of(arm, start, arm.tokenizer.vocab_size), arm.pretrain, special, mesh, arm.signal)
    fit, remedy = compiled(program)
    settings, flops = arm.pretrain, cost.step_flops(program)
    parameters = count_parameters(program.model)
    seconds = flops / (utilisation * (peak_flops(target.devices[0]) or np.nan) * len(target.devices))
    rows = settings.steps * settings.batch_size
    sizes, sizes_from = _corpus_sizes(name, arm, run)
    # Weights and Adam's two moments, for each checkpoint kept and one being written; then the final weights.
    kept = settings.keep_checkpoints + 1
    kept += settings.steps // settings.keep_every if settings.keep_every else 0
    stored = sum(size.tokens for size in sizes.values()) * token_type(program.model.vocab_size).itemsize
    stored += sum(size.documents for size in sizes.values()) * INT64.itemsize
    stored *= 2 if arm.signal else 1
    kernel, is_tpu = program.compute.kernel, program.platform == "tpu"
    return Plan(
        arm=name,
        tpu=target.name if is_tpu else None,
        gpu=None if is_tpu else target.name,
        devices=len(target.devices),
        fits=fit.fits,
        microbatches=fit.program.microbatches,
        attention={"local" if window else "global": kernel.name for window in program.model.windows},
        why_unfused=kernel.reason,
        gib_per_core=round(fit.gib, 3),
        capacity_gib=target.gib,
        estimated_cycles=fit.cycles,
        remedy=remedy and remedy[0],
        remedy_gib_per_core=remedy and round(remedy[1].gib, 3),
        parameters=parameters,
        flops_per_step=flops,
        tokens=rows * settings.sequence_length,
        utilisation=utilisation,
        seconds_per_step=seconds,
        hours=seconds * settings.steps / 3600,
        checkpoints_gib=arm.pretrain_seeds * parameters * (12 * kept + 4) / 2**30,
        shards_gib=stored / 2**30 if sizes else None,
        disk_gib=FREE_DISK_GIB if is_tpu else None,
        memory_gib=target.host_gib and target.host_gib / 2,
        languages=_languages(sizes, program) if sizes else {},
        sizes_from=sizes_from,
    )


def _languages(sizes: dict[str, _TextSize], program: Program) -> dict[str, LanguagePlan]:
    settings, layout, plans = program.settings, program.layout, {}
    texts = {code: size.text for code, size in sizes.items()}
    phases = [(0, settings.temperature), *settings.by_phase("temperature")]
    lengths = np.diff([*(first for first, _ in phases), max(settings.steps, 1)])
    by_phase = [sampling_probabilities(texts, temperature) for _, temperature in phases]
    for code, size in sizes.items():
        share = float(np.average([shares[code] for shares in by_phase], weights=lengths))
        places = share * settings.steps * settings.batch_size * layout.stride
        passes = places / (size.tokens + layout.gap * size.documents)  # special tokens take room too
        plans[code] = LanguagePlan(share, round(passes * size.tokens), size.tokens, passes)
    return plans


def _corpus_sizes(name: str, arm: Arm, run: RunFolder) -> tuple[dict[str, _TextSize], str]:
    """And where they come from."""
    built = run.arm(name).read() if run.arm(name).is_done() else {}
    folder = run.path / built["shards"] if built else None
    if folder and TokenCorpus.record(folder).is_done():
        corpus = TokenCorpus.open(folder)
        if sorted(corpus.languages) == sorted(arm.languages):
            forms = [(corpus, 1.0)]
            if arm.signal and "second_shards" in built:
                odds = arm.signal.probability
                forms = [(corpus, 1 - odds), (TokenCorpus.open(run.path / built["second_shards"]), odds)]
            sized = {code: _built_size(forms, code) for code in corpus.languages}
            return sized, f"the shards last built in {run.path}"
    try:
        sizes = {code: language_bytes(arm.corpus, code, arm.data) for code in arm.languages}
    except XlmindicError as error:
        return {}, f"unknown until `study --until tokenizer` has run, since {str(error).splitlines()[0]}"
    rates = {code: _BYTES_PER_TOKEN.get(find_language(code).script, _BYTES_PER_INDIC_TOKEN) for code in sizes}
    basis = (
        f"an estimate from file sizes, at {TYPICAL_COMPRESSION}× compression and, by script, "
        f"{' or '.join(f'{rate:g}' for rate in sorted(set(rates.values())))} bytes a token"
    )
    # Shares go by characters, which are in proportion to tokens and not to bytes.
    tokens = {code: max(round(size / rates[code]), 1) for code, size in sizes.items()}
    return {code: _TextSize(count, count) for code, count in tokens.items()}, basis


def _built_size(forms: list[tuple[TokenCorpus, float]], code: str) -> _TextSize:
    """Of one pass, which sees each document in one of the forms."""
    shards = [(shard, odds) for corpus, odds in forms for shard in corpus.shards(code, "train")]
    counts = [odds * np.array([each.n_characters, each.n_tokens, each.n_documents]) for each, odds in shards]
    characters, tokens, documents = sum(counts, np.zeros(3)).tolist()
    return _TextSize(characters, round(tokens), round(documents))


def summary(plans: list[Plan]) -> dict[str, Any]:
    """The neediest arm's plan, and then every arm's."""
    neediest = max(plans, key=lambda plan: (not plan.fits, plan.gib_per_core))
    return dataclasses.asdict(neediest) | {"arms": [dataclasses.asdict(plan) for plan in plans]}
