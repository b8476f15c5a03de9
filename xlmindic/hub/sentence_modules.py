"""The files by which sentence-transformers makes one vector of a text, read and written."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import write_bytes
from xlmindic.hub.files import find_file, read_settings, read_tensors, write_json
from xlmindic.models.pretrained import Weights
from xlmindic.models.sentence import ACTIVATIONS, SENTENCE, Module, SentenceConfig

MODULES, _ENCODER, _MODEL = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"
# Each way of pooling, by its name and by the flag that earlier versions of the library write.
_POOLINGS = {
    "first": ("cls", "pooling_mode_cls_token"),
    "mean": ("mean", "pooling_mode_mean_tokens"),
    "last": ("lasttoken", "pooling_mode_lasttoken"),
}
_REMEDY = f"To use its encoder alone, name a copy of it that has no {MODULES}."


def read_sentence(source: str, width: int, longest: int) -> tuple[SentenceConfig | None, Weights]:
    """None for a model that is no sentence encoder."""
    if not (path := find_file(source, MODULES)):
        return None, {}
    try:
        return _read(source, json.loads(path.read_bytes()), width, longest)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise XlmindicError(
            f"{source}: {MODULES}, or a module's config.json, cannot be read ({error!r}). Fetch it again."
        ) from None


def _read(
    source: str, listed: list[dict[str, Any]], width: int, longest: int
) -> tuple[SentenceConfig, Weights]:
    def lacking(what: str) -> XlmindicError:
        return XlmindicError(f"{source} is a sentence encoder with {what}, which xlmindic lacks. {_REMEDY}")

    kinds = [_kind(each["type"]) for each in listed]
    model = read_settings(source, _MODEL)
    if unknown := [kind for kind in kinds[2:] if kind not in ("Dense", "Normalize", "Dropout")]:
        raise lacking(f"the module {unknown[0]}")
    if kinds[:2] != ["Transformer", "Pooling"] or listed[0]["path"]:
        raise lacking(f"the modules {', '.join(kinds)}")
    pooling = read_settings(source, f"{listed[1]['path']}/config.json")
    flags = [key for key, value in pooling.items() if key.startswith("pooling_mode_") and value]
    modes = np.ravel(pooling.get("pooling_mode") or flags).tolist()
    if not (found := [ours for ours, names in _POOLINGS.items() if len(modes) == 1 and modes[0] in names]):
        raise lacking(f"the pooling {' and '.join(modes) or 'left out'}")
    modules, weights = list[Module](), Weights()
    for kind, each in zip(kinds[2:], listed[2:], strict=True):
        if kind == "Dense":
            settings = read_settings(source, f"{each['path']}/config.json")
            activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
            if activation not in ACTIVATIONS or settings.get("use_residual"):
                raise lacking(
                    f"a Dense module with {'a residual' if activation in ACTIVATIONS else activation}"
                )
            weights |= _dense(
                source, each["path"], f"{SENTENCE}.{len(modules)}", width, settings["out_features"]
            )
            modules.append(Module("dense", width := settings["out_features"], activation))
        elif kind == "Normalize":
            modules.append(Module("normalise", width))
    if (kept := model.get("truncate_dim")) and kept < width:
        modules.append(Module("truncate", int(kept)))
    stated = read_settings(source, _ENCODER).get("max_seq_length")
    stated = stated or read_settings(source, "tokenizer_config.json").get("model_max_length") or longest
    prompts = tuple((str(name), str(text or "")) for name, text in (model.get("prompts") or {}).items())
    own: Any = found[0]
    sentence = SentenceConfig(
        own, int(min(stated, longest)), tuple(modules), prompts, model.get("default_prompt_name")
    )
    if sentence.prompt and not pooling.get("include_prompt", True):
        raise lacking("a prompt that its pooling leaves out")
    return sentence, weights


def _kind(name: str) -> str:
    """A module of the model's own may have the name of one of the library's."""
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def _dense(source: str, folder: str, name: str, inputs: int, outputs: int) -> Weights:
    files = (find_file(source, f"{folder}/{each}") for each in ("model.safetensors", "pytorch_model.bin"))
    tensors = read_tensors([path]) if (path := next(filter(None, files), None)) else {}
    if np.shape(tensors.get("linear.weight", ())) != (outputs, inputs):
        raise XlmindicError(
            f"{source}: {folder} lacks weights for {inputs} inputs and {outputs} outputs. Fetch it again."
        )
    own = {"kernel": tensors["linear.weight"].T, "bias": tensors.get("linear.bias", np.zeros(outputs))}
    return {f"{name}.{leaf}": np.ascontiguousarray(array, np.float32) for leaf, array in own.items()}


def lowers_case(source: str) -> bool:
    """Whether the library lowers each text's case before the model's own tokenizer."""
    return bool(find_file(source, MODULES) and read_settings(source, _ENCODER).get("do_lower_case"))


def write_sentence(folder: Path, sentence: SentenceConfig, weights: Mapping[str, Any], width: int) -> None:
    """In the form that every version of the library reads."""
    flags = {flag: ours == sentence.pooling for ours, (_, flag) in _POOLINGS.items()}
    configs: list[tuple[str, Any]] = [("Pooling", {"word_embedding_dimension": width, **flags})]
    model: dict[str, Any] = {
        "prompts": dict(sentence.prompts),
        "default_prompt_name": sentence.default_prompt,
    }
    for number, module in enumerate(sentence.modules):
        if module.kind == "dense":
            kernel, bias = (weights[f"{SENTENCE}.{number}.{leaf}"] for leaf in ("kernel", "bias"))
            tensors = {"linear.weight": np.ascontiguousarray(kernel.T), "linear.bias": np.asarray(bias)}
            write_bytes(
                folder / f"{len(configs) + 1}_Dense/model.safetensors", safetensors.numpy.save(tensors)
            )
            home = "linear" if module.activation == "Identity" else "activation"
            sizes = {"in_features": len(kernel), "out_features": module.size, "bias": True}
            configs.append(
                ("Dense", sizes | {"activation_function": f"torch.nn.modules.{home}.{module.activation}"})
            )
        elif module.kind == "normalise":
            configs.append(("Normalize", None))
        else:
            model["truncate_dim"] = module.size
    listed = [("Transformer", ""), *((kind, f"{n}_{kind}") for n, (kind, _) in enumerate(configs, 1))]
    for (_, path), (_, config) in zip(listed[1:], configs, strict=True):
        if config:
            write_json(folder / path / "config.json", config)
    write_json(
        folder / MODULES,
        [
            {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for number, (kind, path) in enumerate(listed)
        ],
    )
    write_json(folder / _ENCODER, {"max_seq_length": sentence.max_length, "do_lower_case": False})
    write_json(folder / _MODEL, model | {"similarity_fn_name": "cosine"})
