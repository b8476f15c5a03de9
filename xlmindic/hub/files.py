"""Find a transformers checkpoint, in a folder or on the Hub, and read its tensors."""

import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401  (gives NumPy its bfloat16)
import numpy as np
import safetensors.numpy
from flax import serialization, traverse_util

from xlmindic.config.schema import check_limits
from xlmindic.core.errors import XlmindicError, first_line, raise_if_busy
from xlmindic.core.files import write_text

Tensors = dict[str, np.ndarray]
HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def find_file(source: str, name: str) -> Path | None:
    """A file of a model folder or Hub repository, downloaded if need be. None when it has no such file."""
    if Path(source).is_dir():
        return path if (path := Path(source, name)).is_file() else None
    try:
        return Path(huggingface_hub.hf_hub_download(source, name)) if name in _hub_files(source) else None
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        raise_if_busy(error, source)
        raise XlmindicError(
            f"'{source}' is no folder here, and the Hub did not give it: {first_line(error)} "
            "Check the name and the network; a private or gated model needs `hf auth login`."
        ) from None


@functools.cache
def _hub_files(repository: str) -> frozenset[str]:
    """A mirror's answer for a missing file looks like a failure, so the listing says what is there."""
    try:
        return frozenset(huggingface_hub.list_repo_files(repository))
    except Exception:
        # With no network, a model that was fetched before is still in the cache.
        cached = huggingface_hub.try_to_load_from_cache(repository, "config.json")
        if not isinstance(cached, str):
            raise
        return frozenset(files_in(Path(cached).parent))


def files_in(folder: Path) -> dict[str, Path]:
    """By their paths in it."""
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise XlmindicError(f"{path} is not valid JSON ({reason}). Fetch or save it again.") from None
    if not isinstance(content, dict):
        raise XlmindicError(f"{path} is not a JSON object of keys. Fetch or save it again.")
    return content


def read_settings(source: str, name: str) -> dict[str, Any]:
    """A checkpoint's small JSON file. Empty if it has none."""
    settings = read_json(path) if (path := find_file(source, name)) else {}
    try:
        check_limits(settings)
    except XlmindicError as error:
        raise XlmindicError(f"{path}: {error}") from None
    return settings


def weight_files(source: str) -> list[Path]:
    """The files of the first format that the checkpoint has."""
    for name in ("model.safetensors", "flax_model.msgpack", "pytorch_model.bin"):
        if whole := find_file(source, name):
            return [whole]
        if index := find_file(source, f"{name}.index.json"):
            if not isinstance(listed := read_json(index).get("weight_map"), dict):
                raise XlmindicError(f"{index} has no weight_map. Fetch it again.")
            shards = {shard: find_file(source, shard) for shard in sorted(set(map(str, listed.values())))}
            if lost := [shard for shard, path in shards.items() if path is None]:
                raise XlmindicError(f"{source} lacks {lost[0]}, which {index.name} lists. Fetch it again.")
            return sorted(filter(None, shards.values()))
    raise XlmindicError(f"{source} has no model.safetensors, flax_model.msgpack or pytorch_model.bin.")


def read_tensors(files: list[Path]) -> Tensors:
    """Named and laid out as in PyTorch, whatever the format."""
    readers: dict[str, Callable[[Path], Tensors]] = {".msgpack": _read_flax, ".bin": _read_torch}
    tensors: Tensors = {}
    for path in files:
        try:
            tensors |= readers.get(path.suffix, safetensors.numpy.load_file)(path)
        except XlmindicError:
            raise
        except Exception as error:  # each format's library has errors of its own
            raise XlmindicError(
                f"{path} cannot be read as weights ({first_line(error)}). Fetch it again."
            ) from None
    # torch.compile and DistributedDataParallel put these before the names of what they wrap.
    return {re.sub(r"^module\.|\b_orig_mod\.", "", name): array for name, array in tensors.items()}


def _read_flax(path: Path) -> Tensors:
    tensors, tree = {}, serialization.msgpack_restore(path.read_bytes())
    for (*module, leaf), array in traverse_util.flatten_dict(tree).items():
        name = "weight" if leaf in ("kernel", "scale", "embedding") else leaf
        tensors[".".join([*module, name])] = array.T if leaf == "kernel" else array
    return tensors


def _read_torch(path: Path) -> Tensors:
    try:
        import torch
    except ImportError:
        raise XlmindicError(f"{path} is in PyTorch's own format. Install torch to read it.") from None
    state = torch.load(path, map_location="cpu", weights_only=True)
    return {name: tensor.detach().float().numpy() for name, tensor in state.items()}
