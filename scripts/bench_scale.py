"""Time and peak memory of `xlmindic compare` and `xlmindic geometry` on as many languages as FLORES-200 has.

Each is a whole command, with an empty cache. The scores, the sentences and the tiny BERT are made up from a
seed. Writing the BERT needs torch.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from babel import Locale

from xlmindic.core.languages import lookup_language
from xlmindic.report.terminal import print_table

WORDS, WORDS_IN_A_SENTENCE = 2000, 21  # FLORES's English has 21


def language_codes(count: int) -> list[str]:
    """In the Latin script, with those whose family is known first."""
    found = {each.code: each for code in Locale("en").languages if (each := lookup_language(f"{code}_Latn"))}
    return sorted(found, key=lambda code: (found[code].family is None, code))[:count]


def compare_job(folder: Path, codes: list[str], tasks: int) -> list[str]:
    """3 arms and 9 seeds, in percent."""
    random, lines = np.random.default_rng(0), ["Model,Dataset,Lang,Seed,Accuracy"]
    sizes = dict(zip(codes, 10 ** random.uniform(5, 10, len(codes)), strict=True))
    for task in (f"task{number}" for number in range(tasks)):
        for code in codes:
            level, benefit = random.uniform(30, 80), (9 - np.log10(sizes[code])) + random.normal()
            for arm, gain in {"baseline": 0, "uniscript": benefit, "cipher": random.normal()}.items():
                scores = random.normal(level + gain, 1, 9)
                lines += [f"{arm},{task},{code},{seed},{score:.2f}" for seed, score in enumerate(scores)]
    (folder / "scores.csv").write_text("\n".join(lines))
    (folder / "sizes.csv").write_text("language,size\n" + "".join(f"{c},{s:.0f}\n" for c, s in sizes.items()))
    return ["compare", "scores.csv", "--baseline", "baseline", "--sizes", "sizes.csv", "--out", "compared"]


def geometry_job(folder: Path, codes: list[str], rows: int, layers: int) -> list[str]:
    """Each language replaces its own share of a sentence's words, so that some align better than others."""
    import torch
    import transformers

    random = np.random.default_rng(0)
    words = np.unique(["".join(random.choice(list("abdegiklmnoprstu"), 5)) for _ in range(WORDS)])
    source = random.integers(len(words), size=(rows, WORDS_IN_A_SENTENCE))
    (folder / "sentences").mkdir()
    for code in codes:
        is_own = random.random(source.shape) < random.uniform(0.1, 0.7)
        sentences = words[np.where(is_own, random.permutation(len(words))[source], source)]
        (folder / f"sentences/{code}.txt").write_text("".join(" ".join(each) + "\n" for each in sentences))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words.tolist()]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder / "tiny")
    shape = {
        "hidden_size": 32,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=64, **shape)
    transformers.BertForMaskedLM(config).save_pretrained(folder / "tiny")
    return ["geometry", "tiny", "--data", "sentences", "--out", "audit"]


def measure(arguments: list[str], folder: Path) -> dict[str, float]:
    command, started = [Path(sys.executable).with_name("xlmindic"), *arguments], time.monotonic()
    settings = os.environ | {"XLMINDIC_CACHE": str(folder / "cache")}
    with (folder / f"{arguments[0]}.txt").open("w") as output:
        process = subprocess.Popen(command, cwd=folder, env=settings, stdout=output)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: xlmindic {arguments[0]} failed.")
    seconds = {"seconds": time.monotonic() - started, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    return seconds | {"peak_gb": usage.ru_maxrss * 1024 / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--languages", type=int, default=200)
    parser.add_argument("--tasks", type=int, default=3, help="186 make a million scores")
    parser.add_argument("--rows", type=int, default=1012)
    parser.add_argument("--layers", type=int, default=1, help="of the model, besides its embeddings")
    parser.add_argument("--only", choices=["compare", "geometry"])
    parser.add_argument(
        "--keep", type=Path, help="a new folder, in which to leave the inputs and the reports"
    )
    options = parser.parse_args()
    codes, results = language_codes(options.languages), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        # First, as a child's peak starts from its parent's, and importing torch raises that.
        if options.only != "geometry":
            results["compare"] = measure(compare_job(folder, codes, options.tasks), folder)
        if options.only != "compare":
            results["geometry"] = measure(geometry_job(folder, codes, options.rows, options.layers), folder)
    rows = [[name, *(f"{value:.2f}" for value in own.values())] for name, own in results.items()]
    print_table(f"{len(codes)} languages", ["command", "seconds", "CPU seconds", "peak GB"], rows)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
