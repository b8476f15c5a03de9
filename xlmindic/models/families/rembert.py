"""RemBERT (Chung et al., 2021): a small input embedding, and a large output embedding of its own."""

from collections.abc import Mapping
from typing import Any, ClassVar

from xlmindic.config.training import ModelConfig
from xlmindic.models.config import EncoderConfig
from xlmindic.models.families.albert import Albert
from xlmindic.models.families.bert import Bert


class RemBert(Bert):
    model_type, title, class_prefix, body = "rembert", "RemBERT", "RemBert", "rembert"
    classifier_dropout_key = "classifier_dropout_prob"
    finetuning_recipe = "steps"
    projected = True
    start_fast = Albert.start_fast
    config_keys = Bert.config_keys | {
        "embedding_size": "input_embedding_size",
        "output_embedding_size": "output_embedding_size",
    }
    pretraining_heads: ClassVar = {
        "pooler": "rembert.pooler.dense",
        "mlm.dense": "cls.predictions.dense",
        "mlm.norm": "cls.predictions.LayerNorm",
        "mlm.decoder": "cls.predictions.decoder.weight",
        "mlm.bias": "cls.predictions.decoder.bias",
    }

    @classmethod
    def shape_defaults(cls, width: int) -> dict[str, Any]:
        return super().shape_defaults(width) | {"output_embedding_size": width}

    @classmethod
    def from_study(cls, model: ModelConfig, **shape: Any) -> EncoderConfig:
        return EncoderConfig(**shape, tied_decoder=False)

    @classmethod
    def from_transformers(cls, saved: Mapping[str, Any], source: str) -> EncoderConfig:
        # transformers never ties this decoder, whatever the config says.
        return super().from_transformers({**saved, "tie_word_embeddings": False}, source)
