"""A checkpoint's tokenizer as its model was trained with it, which is not always what transformers loads."""

import json
import unicodedata
from typing import Any

import tokenizers

from xlmindic.core.errors import XlmindicError, first_line
from xlmindic.hub.files import find_file, read_json, read_settings
from xlmindic.hub.normaliser_steps import Json
from xlmindic.tokenizer.base import SpecialIds
from xlmindic.tokenizer.losses import MARK

# The class that reads each vocabulary file.
_READERS = {
    "tokenizer.json": "PreTrainedTokenizerFast",
    "vocab.txt": "BertTokenizer",
    "vocab.json": "RobertaTokenizer",
    "spiece.model": "AlbertTokenizer",
    "sentencepiece.model": "RemBertTokenizer",
    "sentencepiece.bpe.model": "XLMRobertaTokenizer",
}
# Of pieces. A vocabulary that was learnt without the marks has none.
_MARKED_FRACTION = 0.01


def read_tokenizer(source: str) -> tuple[tokenizers.Tokenizer, SpecialIds]:
    """Through AutoTokenizer, which makes one up, with no error, where its class cannot read the files."""
    if not (file := next((name for name in _READERS if find_file(source, name)), None)):
        raise XlmindicError(f"{source} has no tokenizer.json or vocabulary. Save its tokenizer there too.")
    remedy = f'Set "tokenizer_class": "{_READERS[file]}" in its tokenizer_config.json, in a local copy'
    if file == "tokenizer.json":
        remedy += ", with its cls_token, sep_token, unk_token, pad_token and mask_token"
    _check_class(source, remedy)
    import transformers

    try:
        loaded = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        backend = loaded.backend_tokenizer
        ids = {role: getattr(loaded, f"{role}_token_id") for role in ("pad", "unk", "cls", "sep", "mask")}
    except Exception as error:  # transformers raises many kinds for files that it cannot use
        raise XlmindicError(
            f"transformers cannot load the tokenizer of {source} ({first_line(error)}). "
            "Check its config and tokenizer files."
        ) from None
    is_empty = backend.get_vocab_size() <= len(backend.get_added_tokens_decoder())
    saved = read_json(path).get("model") if (path := find_file(source, "tokenizer.json")) else None
    is_other_kind = saved and _kind_of(saved) != type(backend.model).__name__
    if is_other_kind or (is_empty and not saved and type(loaded).__name__ != _READERS[file]):
        raise XlmindicError(
            f"transformers gives {source} the class {type(loaded).__name__}, which cannot read "
            f"its {file}. {remedy}."
        )
    if is_empty:
        raise XlmindicError(
            f"The tokenizer of {source} has only its {backend.get_vocab_size()} special tokens. "
            f"Replace its {file} with the one that the model was trained with."
        )
    if ids["unk"] is None and saved:  # or none would be counted
        ids["unk"] = saved.get("unk_id", backend.token_to_id(saved.get("unk_token") or ""))
    # A tokenizer that is only measured, such as GPT-2's, need not have an encoder's special tokens.
    return backend, SpecialIds(*(-1 if number is None else number for number in ids.values()))


def _check_class(source: str, remedy: str) -> None:
    named = {name: read_settings(source, name) for name in ("tokenizer_config.json", "config.json")}
    for file, settings in named.items():
        if (name := settings.get("tokenizer_class")) is None:
            continue
        if not _is_tokenizer_class(name):
            raise XlmindicError(
                f"{source}: {file} has the tokenizer_class {repr(name)[:80]}, which transformers does not "
                f"know. {remedy}, if that reads text as its model did."
            )
        return  # transformers takes the first


def _is_tokenizer_class(name: Any) -> bool:
    from transformers import PreTrainedTokenizerBase
    from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

    if not isinstance(name, str):
        return False
    found = tokenizer_class_from_name(name.removesuffix("Fast")) or tokenizer_class_from_name(name)
    # A class whose library is missing is only a placeholder, which says so when it is loaded.
    return isinstance(found, type) and (issubclass(found, PreTrainedTokenizerBase) or "Tokenizer" in name)


def _kind_of(model: Json) -> str:
    """Older files do not name it."""
    return model.get("type") or (
        "Unigram" if "unk_id" in model else "BPE" if "merges" in model else "WordPiece"
    )


def with_marks_restored(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer | None:
    """The same but for stripping accents, if it does that and its vocabulary was learnt with them.

    ALBERT's class strips them by default, and BERT's whenever it lowers the case. Indic vowel signs are
    accents to both.
    """

    def deletes(mark: str) -> bool:
        read = backend.normalizer.normalize_str(f"a{mark}") if backend.normalizer else mark
        return not MARK.search(unicodedata.normalize("NFD", read))

    if not deletes("\N{DEVANAGARI SIGN VIRAMA}"):
        return None
    pieces = [unicodedata.normalize("NFD", piece) for piece in backend.get_vocab(with_added_tokens=False)]
    deleted = set(filter(deletes, set(MARK.findall("".join(pieces)))))
    if sum(not deleted.isdisjoint(piece) for piece in pieces) <= _MARKED_FRACTION * len(pieces):
        return None
    saved = json.loads(backend.to_str())
    if (sparing := _sparing_marks(saved["normalizer"])) == saved["normalizer"]:
        return None
    return tokenizers.Tokenizer.from_str(json.dumps(saved | {"normalizer": sparing}))


def _sparing_marks(step: Json) -> Json | None:
    """A normaliser's step without its stripping, or None if it does nothing else."""
    match step:
        case {"type": "StripAccents"}:
            return None
        case {"type": "BertNormalizer", "strip_accents": strips, "lowercase": lowers}:
            return step | {"strip_accents": False} if strips or (strips is None and lowers) else step
        case {"type": "Sequence", "normalizers": steps}:
            kept = list(filter(None, map(_sparing_marks, steps)))
            if len(kept) < len(steps):  # letters were taken apart only to strip them
                kept = [each for each in kept if each["type"] not in ("NFD", "NFKD")]
            return step | {"normalizers": kept}
    return step
