"""What each model is and takes. Imports no framework, as no environment can hold them all."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np


class Axis(NamedTuple):
    """A size that is free in a dynamic export, and `opt` in a static one."""

    name: str
    min: int
    opt: int
    max: int


@dataclass(frozen=True)
class Input:
    keyword: str
    shape: tuple[int | Axis, ...]
    dtype: type = np.float32
    sentence: tuple[int, ...] = ()
    """Tokens that are repeated to fill the example, in place of random ones."""

    @property
    def free_axes(self) -> dict[int, Axis]:
        return {index: size for index, size in enumerate(self.shape) if isinstance(size, Axis)}

    def shape_at(self, point: str) -> list[int]:
        return [getattr(size, point) if isinstance(size, Axis) else size for size in self.shape]

    def example(self, random: np.random.Generator) -> np.ndarray:
        shape = self.shape_at("opt")
        if self.keyword == "attention_mask":  # Each row is padded more than the one before.
            rows, tokens = shape
            lengths = np.linspace(tokens, tokens * 0.6, rows)
            return (np.arange(tokens) < lengths[:, None]).astype(self.dtype)
        if self.sentence:
            return np.resize(np.array(self.sentence, self.dtype), shape)
        if np.issubdtype(self.dtype, np.integer):
            return random.integers(VOCABULARY, size=shape, dtype=self.dtype)
        return random.standard_normal(shape, self.dtype)


@dataclass(frozen=True)
class Model:
    inputs: tuple[Input, ...]
    repository: str
    architecture: str
    part: str = ""
    outputs: slice = field(default_factory=lambda: slice(None))
    config: dict[str, Any] = field(default_factory=dict)

    def examples(self) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        return [each.example(random) for each in self.inputs]


VOCABULARY = 16_000
"""Every model of text knows at least as many tokens."""

BATCH, TOKENS = Axis("batch", 1, 2, 4), Axis("tokens", 2, 128, 256)
IMAGE = (Input("pixel_values", (BATCH, 3, 224, 224)),)
TEXT = tuple(
    Input(keyword, (BATCH, TOKENS), np.int64) for keyword in ("input_ids", "attention_mask")
)
# torch-mlir cannot lower the fused attention of the decoders.
DECODER = {"attn_implementation": "eager", "use_cache": False}
# "translate English to German: The house is wonderful." and its answer, in T5's tokens.
# Real text drives its values far higher than random tokens do.
ENGLISH = (13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1)
GERMAN = (0, 644, 4598, 229, 19250, 5)

MODELS = {
    "resnet-50": Model(IMAGE, "microsoft/resnet-50", "ResNetForImageClassification"),
    "minilm": Model(TEXT, "sentence-transformers/all-MiniLM-L6-v2", "BertModel"),
    "distilgpt2": Model(TEXT, "distilbert/distilgpt2", "GPT2LMHeadModel", config=DECODER),
    "vit-b16": Model(IMAGE, "google/vit-base-patch16-224", "ViTForImageClassification"),
    "whisper-tiny": Model(
        (Input("input_features", (BATCH, 80, 3000)),),
        "openai/whisper-tiny",
        "WhisperModel",
        part="encoder",
    ),
    "t5-small": Model(
        (
            replace(TEXT[0], sentence=ENGLISH),
            TEXT[1],
            Input("decoder_input_ids", (BATCH, 32), np.int64, GERMAN),
        ),
        "google-t5/t5-small",
        "T5ForConditionalGeneration",
        outputs=slice(1),
        config=DECODER,
    ),
}
