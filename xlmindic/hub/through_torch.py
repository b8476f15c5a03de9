"""Any model that transformers can run, decoders too, for its hidden states."""

import contextlib
import functools
import importlib.util
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xlmindic.core.checksums import checksum, fingerprint
from xlmindic.core.errors import XlmindicError, first_line
from xlmindic.hub.files import read_settings, weight_files
from xlmindic.hub.load import file_digest
from xlmindic.hub.sentence_modules import read_sentence
from xlmindic.hub.tokenizers import HubTokenizer, load_tokenizer
from xlmindic.models.foreign import ForeignModel, Sizes

_USUAL_LENGTH = 512  # for a model that states no limit


class _OwnFrame(HubTokenizer):
    """With whatever special tokens its own template puts round a text, which may be none."""

    def frame(self, first: Sequence[int], second: Sequence[int] | None = None) -> tuple[list[int], list[int]]:
        ids = [*self._around[0], *first, *self._around[1]]
        return ids, [0] * len(ids)

    @functools.cached_property
    def _around(self) -> tuple[list[int], list[int]]:
        probe = self.backend.encode("a")
        own = [at for at, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        return probe.ids[: own[0]], probe.ids[own[-1] + 1 :]


def load_through_torch(source: str, schemes: Sequence[str] = ()) -> ForeignModel:
    """Of an encoder-decoder, the encoder. The weights are read only when it runs."""
    if not importlib.util.find_spec("torch"):
        raise XlmindicError(
            f"{source} is of no family of ours, so torch has to run it. Install xlmindic[torch]."
        )
    import transformers
    from transformers.models.auto import modeling_auto as auto

    saved, files = read_settings(source, "config.json"), weight_files(source)
    with _explained(source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        text = config if config.is_encoder_decoder else config.get_text_config()
        sizes = Sizes(text.num_hidden_layers, text.hidden_size, _longest(source, text))
    read = load_tokenizer(source, schemes)
    tokenizer = _OwnFrame(read.backend, read.special, read.pipeline, read.marks_restored)
    is_masked = config.model_type in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    is_causal = text.model_type in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not is_masked
    sentence, own = read_sentence(source, sizes.hidden_size, sizes.max_length)
    digests = [*map(file_digest, files), *map(checksum, own.values()), *[sentence] * bool(sentence)]
    is_causal = is_causal or any(getattr(config, key, False) for key in ("is_decoder", "is_causal"))
    return ForeignModel(
        name="+".join([source, *schemes]),
        config=sizes,
        tokenizer=tokenizer,
        identity=fingerprint([saved, sizes, tokenizer.identity, digests]),
        run=functools.partial(_run, source, sizes),
        is_causal=is_causal and not config.is_encoder_decoder,
        sentence=sentence,
        weights=own,
    )


def _longest(source: str, config: Any) -> int:
    stated = read_settings(source, "tokenizer_config.json").get("model_max_length")
    positions = getattr(config, "max_position_embeddings", None) or 0
    positions -= 2 * (positions % 8 == 2)  # RoBERTa's relatives number their first token 2
    limits = [int(each) for each in (stated, positions) if isinstance(each, int | float) and 2 < each < 1e9]
    return min(limits, default=_USUAL_LENGTH)


def _run(source: str, sizes: Sizes, batches: Iterator[Sequence[np.ndarray]]) -> Iterator[list[np.ndarray]]:
    import torch
    import transformers

    with _explained(source):
        model, loading = transformers.AutoModel.from_pretrained(
            source, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    is_split = model.config.is_encoder_decoder
    unread = ("pooler", "decoder") if is_split else ("pooler",)
    # transformers draws these at random, and goes on.
    if lacking := sorted(name for name in loading["missing_keys"] if not name.startswith(unread)):
        raise XlmindicError(f"{source} lacks {lacking[0]}. Check that the checkpoint is whole.")
    model = (model.get_encoder() if is_split else model).eval()
    model.config.use_cache = False
    for texts in batches:
        # Padding goes last, where it moves no position and a decoder cannot see it.
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(each).long() for each in texts], True, -1)
        with _explained(source), torch.inference_mode():
            found = model(
                input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long(), output_hidden_states=True
            )
            states = [each.numpy() for each in found.hidden_states]
        if [each.shape for each in states] != [(*ids.shape, sizes.hidden_size)] * (sizes.layers + 1):
            raise XlmindicError(
                f"The layers of {source} differ in shape. Save its vectors as .npz, and measure those."
            )
        yield states


@contextlib.contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except XlmindicError:
        raise
    except Exception as error:  # transformers and torch raise many kinds
        raise XlmindicError(
            f"transformers cannot run {source} on text ({first_line(error)}). No code of a model's own is "
            "run: if it needs that, save its vectors as .npz, and measure those."
        ) from None
