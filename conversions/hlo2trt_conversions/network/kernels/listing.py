"""Parses the builder's list of kernels. It knows nothing of the graph, so suits any network."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hlo2trt.kernels import KernelKind

_TYPES = {
    "Float": ("f32", 32),
    "Half": ("f16", 16),
    "BFloat16": ("bf16", 16),
    "FP8": ("f8", 8),
    "FP8UE8M0": ("e8m0", 8),
    "FP4E2M1": ("f4", 4),
    "Int64": ("i64", 64),
    "Int32": ("i32", 32),
    "Int8": ("i8", 8),
    "UInt8": ("ui8", 8),
    "Int4": ("i4", 4),
    "Bool": ("i1", 8),
}
_QUANTIZED = "f4", "i4", "f8", "i8", "ui8"
"""The narrowest first: the scales of fp4 are fp8."""
_ENTRY = re.compile(
    r"^Name: (?P<name>.*?), LayerType: (?P<type>\w+), Inputs: (?P<inputs>.*?)"
    r"(?:Constants: (?P<constants>.*?))?Outputs: (?P<outputs>.*?)"
    r"TacticName: (?P<tactic>[^,]*)(?P<rest>.*)",
    re.MULTILINE,
)
_BUFFER = re.compile(r"\{ Name: (.*?),(?: Location: \w+,)? Dimensions: \[(.*?)\].*?Datatype: (\w+)")
_LAYER = re.compile(r"(?:^|[\x1e\x1f])(\d+)")
"""The builder may add to a layer's metadata, as in `151__gemm_from_conv1x1`."""
_JUMP_TARGET = re.compile(r"JumpTarget\w*: (.*?), ")
_PUNCTUATION = re.compile(r"[,\n]|: ")
_BOOKKEEPING = {"shape_call", "signal", "wait", "jmp", "cjmp", "NoOp", "Constant"}
_MOVING_STEPS = {"Cast", "Tran", "Resh", "Move", "Slic", "Conc", "Repl"}


class Buffer(NamedTuple):
    name: str
    dims: tuple[int, ...]
    """-1 where a size is dynamic."""
    type: str
    bits: int

    @property
    def is_quantized(self) -> bool:
        return self.type in _QUANTIZED

    def __str__(self) -> str:
        return f"{self.type}[{', '.join('?' if dim < 0 else str(dim) for dim in self.dims)}]"


@dataclass(eq=False)
class Launch:
    name: str
    type: str
    steps: list[str]
    """What a generated kernel does, in the builder's abbreviations: `Cast`, `Tran`, `Fc`."""
    inputs: list[Buffer]
    constants: list[Buffer]
    outputs: list[Buffer]
    layers: list[int]
    """The indices of the network's layers that went into it."""
    in_loop: bool = False

    @property
    def reads(self) -> list[Buffer]:
        return self.inputs + self.constants

    @property
    def weights(self) -> list[Buffer]:
        """Its constant matrices, as opposed to biases and scales."""
        return [x for x in self.constants if sum(dim > 1 for dim in x.dims) > 1]

    @property
    def kind(self) -> KernelKind:
        if self.type == "copy" and self.name.startswith("copy_d2h"):
            return "host_copy"
        if self.steps == ["mha"]:
            return "attention"
        if self.type in ("correlation", "deconv") or "Corr" in self.steps:
            return "convolution"
        if self.type == "gemm" or "Fc" in self.steps:
            return "matmul"
        return "move" if self.steps and _MOVING_STEPS.issuperset(self.steps) else "general"

    @property
    def operand_type(self) -> str | None:
        """Biases, scales and residuals are read too, and may be wider than the two factors."""
        if self.kind not in ("attention", "matmul", "convolution"):
            return None
        read = [x.type for x in self.reads]
        if quantized := sorted((x for x in read if x in _QUANTIZED), key=_QUANTIZED.index):
            dequantizes = "Cast" in itertools.takewhile("Fc".__ne__, self.steps)
            if len(quantized) > 1 and not dequantizes:
                return quantized[0]
            # Weights are dequantized to the other factor's type. That has more rows than a scale.
            if floats := [x for x in self.inputs if not x.is_quantized]:
                return max(floats, key=lambda x: -1 in x.dims or math.prod(x.dims[:-1]) > 1).type
        if not (halves := [type for type in read if type in ("f16", "bf16")]):
            return "f32"
        wide_weights = any(x.type == "f32" for x in self.weights)
        return "f32" if wide_weights and len(halves) == 1 else halves[0]


def parse(listing: str, network: Any, profiles: int = 1, profile: int = 0) -> list[Launch]:
    """The launches of one shape profile. Each layer's metadata must be its index."""
    entries: Sequence[re.Match[str]] = [*_ENTRY.finditer(_defused(listing, network))]
    for at in range(min(profile, profiles - 1)):
        entries = entries[len(_first_profile(entries, profiles - at, at + 1)) :]
    entries = _first_profile(entries, profiles - profile, profile + 1)
    launches = [*map(_launch, entries)]
    earlier: dict[str, int] = {}
    for index, entry in enumerate(entries):
        earlier[entry["name"]] = index
        for target in _JUMP_TARGET.findall(entry["rest"]):
            for repeated in launches[earlier.get(target, index) : index]:
                repeated.in_loop = True
    return [launch for launch in launches if launch.type not in _BOOKKEEPING]


def _defused(listing: str, network: Any) -> str:
    """Layers are named after users' weights, and the builder quotes nothing."""
    names = {network.get_layer(index).name for index in range(network.num_layers)}
    odd = [name for name in names if _PUNCTUATION.search(name)]
    for index, name in enumerate(sorted(odd, key=lambda name: (-len(name), name))):
        # Only where the builder has added to it, lest a name such as "," match the punctuation.
        pattern = rf"{re.escape(name)}(?=_|\+)"
        listing = re.sub(pattern, f"weight {index}", listing)
    return listing


def _first_profile(
    entries: Sequence[re.Match[str]], profiles: int, following: int
) -> Sequence[re.Match[str]]:
    """The list starts again for each profile, and goes on numbering the compiled subgraphs."""
    if profiles < 2:
        return entries
    found = [re.search(r"_myl(\d+)_\d+$", entry["name"]) for entry in entries]
    subgraphs = [*dict.fromkeys(match[1] for match in found if match)]
    later = subgraphs[len(subgraphs) // profiles or 1 :]
    for index, (entry, match) in enumerate(zip(entries, found)):
        if (match and match[1] in later) or f" [profile {following}]" in entry[0]:
            return entries[:index]
    return entries


def _launch(entry: re.Match[str]) -> Launch:
    steps = []
    if entry["type"] in ("kgen", "runtime_fusion"):
        if fused := re.match(r"__myl_([A-Za-z\d]+)_", entry["name"]):
            steps = re.findall(r"[A-Z][a-z\d]*", fused[1])
        elif "_mha" in entry["tactic"]:
            steps = ["mha"]
    inputs, constants, outputs = (
        [*_buffers(entry[part] or "")] for part in ("inputs", "constants", "outputs")
    )
    layers = _LAYER.findall(entry["rest"].rpartition("Metadata: ")[2])
    return Launch(
        entry["name"], entry["type"], steps, inputs, constants, outputs, [*map(int, layers)]
    )


def _buffers(text: str) -> Iterator[Buffer]:
    for name, dims, type in _BUFFER.findall(text):
        sizes = tuple(int(dim) for dim in dims.split(",") if dim)
        yield Buffer(name, sizes, *_TYPES.get(type, (type.lower(), 8)))
