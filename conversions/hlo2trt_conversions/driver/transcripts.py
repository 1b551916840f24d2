"""What TensorRT's builder answered during a build, so that it need not be asked again.

A module that differs only in its source locations gives the same networks. Its plan and its
kernels then come from the earlier answers, with its own lines.
"""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hlo2trt.errors import ConflictError
from hlo2trt.options import Options
from hlo2trt_conversions.driver import building
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_plan.graph.ssa import Op


class Answer(BaseModel):
    network: str
    """A digest of its layers: their names, their kinds and the types of their outputs."""
    listing: str = ""
    activation_bytes: int | None = None
    rejection: str | None = None
    blamed: int | None = None
    """The index of the op that the rejection was traced to."""


class Transcript(BaseModel):
    answers: list[Answer] = []
    """In the order of the questions."""


class NotReusableError(ConflictError):
    """The earlier build's engines are not this module's after all."""


@dataclass
class Asking:
    """Builds with TensorRT, and takes down what it says."""

    timing_cache: Path | None = None
    transcript: Transcript = field(default_factory=Transcript)

    def build(self, planned: Planned, part: Conversion, options: Options) -> tuple[Any, Answer]:
        """The engine, as a buffer, unless the answer is a rejection."""
        self.transcript.answers.append(answer := Answer(network=_digest(part)))
        try:
            engine = building.build(planned, part, options, self.timing_cache)
        except building.Rejection as rejection:
            answer.rejection = str(rejection)
            return None, answer
        answer.listing = part.net.backend.listing or ""
        answer.activation_bytes = part.net.backend.activation_bytes
        return engine, answer

    def blame(self, planned: Planned, part: Conversion, options: Options) -> Op:
        """For the last rejection."""
        op = building.first_rejected(planned, part, options)
        self.transcript.answers[-1].blamed = part.segment.ops.index(op)
        return op


class Replaying:
    """Answers from a transcript. Its engines are empty."""

    def __init__(self, transcript: Transcript) -> None:
        self._answers = iter(transcript.answers)
        self._last: Answer | None = None

    def build(self, planned: Planned, part: Conversion, options: Options) -> tuple[Any, Answer]:
        self._last = next(self._answers, None)
        if not self._last or self._last.network != _digest(part):
            raise NotReusableError("The source locations change a network, or its layers' names.")
        return b"", self._last

    def blame(self, planned: Planned, part: Conversion, options: Options) -> Op:
        if not self._last or self._last.blamed is None:
            raise NotReusableError("The earlier build blamed no op for a rejection.")
        return part.segment.ops[self._last.blamed]

    def require_all_used(self) -> None:
        if next(self._answers, None):
            raise NotReusableError("The earlier build had more networks.")


Builder = Asking | Replaying


def _digest(part: Conversion) -> str:
    """Locations can change types: ops that share one with a complex op stay f32."""
    network, digest = part.net.definition, hashlib.sha256()
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        outputs = [(x.dtype.name, x.shape) for x in map(layer.get_output, range(layer.num_outputs))]
        digest.update(ascii((layer.name, part.net.layer_type(index).name, outputs)).encode())
    return digest.hexdigest()
