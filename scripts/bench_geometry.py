"""Geometry's speed and memory beside NumPy, scikit-learn and transformers, in one run.

metrics  every metric and its chance level for 15 languages × 1,012 sentences × 13 layers × 768,
         compilation included. The peer's layers all cost the same, so it is timed on a few and scaled.
forward  mean-pooled vectors of every layer, compilation included, against torch on length-sorted batches.
memory   the peak of a process that computes Φ over 100,000 vectors.
"""

import argparse
import itertools
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from xlmindic.report.terminal import print_table

LANGUAGES, SENTENCES, LAYERS, WIDTH = 15, 1012, 13, 768
WORDS = 100_000


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def layer_vectors(layer):
    """A shared meaning, a place for each language, a common direction, and noise."""
    random = np.random.default_rng(layer)
    shapes = [(SENTENCES, WIDTH), (LANGUAGES, 1, WIDTH), (WIDTH,), (LANGUAGES, SENTENCES, WIDTH)]
    meaning, place, common, noise = (random.standard_normal(shape, np.float32) for shape in shapes)
    return 0.4 * meaning + 0.3 * place + common + noise


def our_metrics(vectors):
    from xlmindic.metrics import all_metrics

    return {name: np.array([each.value, each.chance]) for name, each in all_metrics(vectors).items()}


def peer_metrics(vectors):
    from sklearn.preprocessing import normalize

    total, count = normalize(vectors.reshape(-1, WIDTH)).sum(0, dtype=np.float64), LANGUAGES * SENTENCES
    anisotropy = abs(total @ total - count) / (count * (count - 1))
    pairs = itertools.combinations(range(LANGUAGES), 2)
    return {(a, b): peer_pair(vectors[a], vectors[b], anisotropy) for a, b in pairs}


def peer_pair(x, y, anisotropy):
    """Each metric and its chance level. The peer stays in float32, and takes chance in closed form too."""
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import normalize

    n = len(x)
    cosines = normalize(x) @ normalize(y).T
    neighbours = NearestNeighbors(n_neighbors=1).fit(np.vstack([x, y])).kneighbors(return_distance=False)
    x, y = x - x.mean(0), y - y.mean(0)
    u, v = normalize(x), normalize(y)
    plain, unbiased, shuffled = zip(peer_hsic(x, y), peer_hsic(x, x), peer_hsic(y, y), strict=True)
    cosine = np.array([cosines.diagonal().mean(), cosines.mean()])
    return {
        "cosine": cosine,
        "gamma": cosine / anisotropy,
        "cosine_centred": ((u * v).sum(1).mean(), u.mean(0) @ v.mean(0)),
        "phi": (((neighbours[:, 0] < n) == (np.arange(2 * n) < n)).mean(), (n - 1) / (2 * n - 1)),
        "retrieval": ((cosines.argmax(1) == np.arange(n)).mean(), 1 / n),
        "retrieval_back": ((cosines.argmax(0) == np.arange(n)).mean(), 1 / n),
        "cka": np.array([plain[0], shuffled[0]]) / np.sqrt(plain[1] * plain[2]),
        "cka_debiased": (unbiased[0] / np.sqrt(unbiased[1] * unbiased[2]), 0),
    }


def peer_hsic(x, y):
    n, product = len(x), float(np.square(x.T @ y).sum())
    first, second = (np.einsum("id,id->i", each, each).astype(np.float64) for each in (x, y))
    traces = first.sum() * second.sum()
    return product, product - n / (n - 2) * first @ second + traces / ((n - 1) * (n - 2)), traces / (n - 1)


def largest_gap(ours, theirs):
    ours = ours | {"retrieval_back": ours["retrieval"].swapaxes(1, 2)}
    gaps = [ours[name][:, a, b] - value for (a, b), pair in theirs.items() for name, value in pair.items()]
    return float(np.abs(gaps).max())


def bench_metrics(options):
    import sklearn.neighbors  # noqa: F401  (neither side is charged for its imports)

    import xlmindic.metrics  # noqa: F401

    ours = peer = gap = 0
    for layer in range(LAYERS):
        vectors = layer_vectors(layer)
        seconds, result = timed(our_metrics, vectors)
        ours += seconds
        if layer >= LAYERS - options.peer_layers:
            seconds, expected = timed(peer_metrics, vectors)
            peer += seconds * LAYERS / options.peer_layers
            gap = max(gap, largest_gap(result, expected))
    assert gap < 2e-3, f"the results differ by {gap}"
    return {"ours_s": ours, "peer_s": peer, "ratio": peer / ours, "largest_gap": gap}


def sentences_for(model, options):
    if options.data:
        from xlmindic.data.parallel import read_parallel

        rows = zip(*read_parallel(options.data).sentences.values(), strict=True)
        return list(itertools.islice(itertools.chain.from_iterable(rows), options.sentences))
    random = np.random.default_rng(0)
    words = [piece.lstrip("▁") for piece in model.tokenizer.pieces if piece.lstrip("▁").isalpha()]
    lengths = random.lognormal(3.2, 0.5, options.sentences).astype(int) + 1  # like XNLI's
    return [" ".join(words[at] for at in random.integers(len(words), size=size)) for size in lengths]


def our_forward(model, texts):
    from xlmindic.config.evaluation import GeometryConfig
    from xlmindic.geometry.activations import sentence_vectors, tokenize

    layers = range(model.config.layers + 1)
    return sentence_vectors(model, tokenize(model, texts, "sentence"), layers, GeometryConfig())


def peer_forward(network, tokenizer, texts, batch_size):
    import torch

    encoded = tokenizer(texts, truncation=True)["input_ids"]
    order = np.argsort([len(ids) for ids in encoded])
    pooled = torch.empty(network.config.num_hidden_layers + 1, len(texts), network.config.hidden_size)
    with torch.inference_mode():
        for start in range(0, len(order), batch_size):
            rows = order[start : start + batch_size]
            batch = tokenizer.pad({"input_ids": [encoded[row] for row in rows]}, return_tensors="pt")
            weights = batch["attention_mask"] / batch["attention_mask"].sum(1, keepdim=True)
            for layer, state in enumerate(network(**batch, output_hidden_states=True).hidden_states):
                pooled[layer, rows] = torch.bmm(weights[:, None], state)[:, 0]
    return pooled.numpy()


def bench_forward(options):
    import transformers

    import xlmindic.geometry.activations  # noqa: F401
    from xlmindic.hub.load import load_encoder

    model = load_encoder(options.model)
    texts = sentences_for(model, options)
    assert model.weights  # neither side is charged for reading its weights
    network = transformers.AutoModel.from_pretrained(options.model).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    peer_forward(network, tokenizer, texts[:8], 8)
    ours, result = timed(our_forward, model, texts)
    peer, expected = timed(peer_forward, network, tokenizer, texts, options.peer_batch)
    gap = float(np.abs(np.stack(list(result.values())) - expected).max())
    assert gap < 1e-3, f"the vectors differ by {gap}"
    return {"ours_s": ours, "peer_s": peer, "ratio": peer / ours, "largest_gap": gap}


def bench_memory(options):
    from xlmindic.metrics import phi

    words = np.random.default_rng(0).standard_normal((WORDS, WIDTH), np.float32)
    languages = np.array_split(words, LANGUAGES)
    sentences = [np.arange(len(each)) // 22 for each in languages]
    seconds, _ = timed(lambda: np.asarray(phi(languages, sentences).value))
    # getrusage would count the parent's memory too.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    return {"ours_s": seconds, "peak_gb": int(peak.split()[1]) * 1024 / 1e9}


PARTS = {"metrics": bench_metrics, "forward": bench_forward, "memory": bench_memory}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--peer-layers", type=int, choices=range(1, LAYERS + 1), default=2)
    parser.add_argument("--model", default="google-bert/bert-base-multilingual-cased")
    parser.add_argument("--data", help="parallel sentences for the forward pass; random words by default")
    parser.add_argument("--sentences", type=int, default=750)
    parser.add_argument("--peer-batch", type=int, default=16)
    options = parser.parse_args()
    results = {}
    for part in options.parts:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            results[part] = fresh_process.submit(PARTS[part], options).result()
    columns = ["ours_s", "peer_s", "ratio", "largest_gap", "peak_gb"]
    rows = [
        [part, *(f"{row[key]:.3g}" if key in row else "" for key in columns)] for part, row in results.items()
    ]
    print_table("Geometry", ["part", *columns], rows)
    print(json.dumps({"ratio": results[options.parts[0]].get("ratio"), **results}))


if __name__ == "__main__":
    main()
