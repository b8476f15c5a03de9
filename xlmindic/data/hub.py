"""Data sets on the Hub. Each is streamed at a commit, and whoever reads it keeps what it needs.

A local folder in the Hub's layout serves as a data set too.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from upath import UPath

from xlmindic.core.errors import XlmindicError, raise_if_busy
from xlmindic.core.files import as_path, is_folder

Revisions = Callable[..., str | None]  # the commit at which to read a data set, or a branch of it
_LOCAL_COPY = "Or download it, and give its path."


@contextlib.contextmanager
def fetching(dataset: str, subset: str | None = None, otherwise: str = _LOCAL_COPY) -> Iterator[None]:
    """Explains a failure. `datasets` and its HTTP client have no common base class of errors."""
    try:
        yield
    except XlmindicError:
        raise
    except Exception as error:
        title = f"{dataset} ({subset})" if subset else dataset
        raise_if_busy(error, f"the data set {title}")
        raise XlmindicError(
            f"the data set {title} cannot be read: {str(error)[:300].strip()}\nCheck its id and the network; "
            f"for a gated set, accept its terms and run `hf auth login`. {otherwise}"
        ) from error


def commit_of(dataset: str, revision: str | None) -> str | None:
    import huggingface_hub

    return huggingface_hub.dataset_info(dataset, revision=revision).sha


def subset_names(dataset: str, revision: str | None) -> list[str]:
    import datasets

    return datasets.get_dataset_config_names(dataset, revision=revision)


def open_subset(dataset: str, subset: str | None, revision: str | None) -> Any:
    """Its builder. `config.data_files` lists each split's files, and `as_streaming_dataset` reads them."""
    import datasets

    return datasets.load_dataset_builder(dataset, subset, revision=revision)


def matching_files(dataset: str, pattern: str, revision: str | None) -> list[UPath]:
    """For a data set that is a script, which `datasets` does not run."""
    root = as_path(dataset)
    if not is_folder(root):
        root = as_path(f"hf://datasets/{dataset}@{revision or 'main'}")
    return sorted(root.glob(pattern), key=str)
