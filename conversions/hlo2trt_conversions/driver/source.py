"""A module with its options and weights: what every entry of the compiler starts from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hlo2trt.errors import InvalidModuleError
from hlo2trt.figures import Digests
from hlo2trt.options import Options
from hlo2trt.report import Argument
from hlo2trt.weights import files
from hlo2trt_plan.analysis.bounds import dim_names
from hlo2trt_plan.analysis.deciding import deciding_inputs
from hlo2trt_plan.entries.definitions import define_custom_calls
from hlo2trt_plan.entries.forcing import require_real_ops
from hlo2trt_plan.entries.selection import choose, keeps_weights_outside
from hlo2trt_plan.entries.state import Side
from hlo2trt_plan.graph.module import Module
from hlo2trt_plan.graph.types import UNKNOWN
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.pipeline import inputs_of
from hlo2trt_plan.quantization.precision import with_half_precision
from hlo2trt_plan.stablehlo import reader, wire


@dataclass
class Source:
    """One program: an entry, or several that differ only in their bounds."""

    module: Module
    options: Options
    """As they apply to this program."""
    data: memoryview
    """The upload without its compression, for the check's reference."""
    form: wire.Form
    limits: Limits
    name: str
    side: Side
    profiles: dict[str, list[int]]
    """Those of each of its entries."""
    asked: Options
    needs_runner: bool
    """Whether the manifest lists entries."""
    others: list["Source"] = field(default_factory=list)
    """The first program lists the request's further ones."""
    digests: Digests | None = None
    """Kept by `digests.of`, since hashing reads every weight."""

    @property
    def every(self) -> list["Source"]:
        return [self, *self.others]


def read(
    module: Path,
    options: Options,
    *,
    scratch: Path,
    name: str = "module",
    weights: Sequence[Path] = (),
    limits: Limits = Limits(),
    more_modules: Sequence[tuple[str, Path]] = (),
) -> Source:
    names, given = zip((name, module), *more_modules)

    @contextmanager
    def about(upload: int) -> Iterator[None]:
        try:
            yield
        except InvalidModuleError as error:
            is_clear = error.causes or not more_modules
            raise error if is_clear else error.about(names[upload]) from None

    paths = [*given]
    for upload, path in enumerate(given):
        with about(upload):
            paths[upload] = wire.decompressed(path, scratch, limits.decompressed_bytes)

    def read_entry(upload: int, entry: str | None, preferred: str | None) -> Module:
        settings: dict[str, Any] = {"entry": entry, "preferred": preferred, "limits": limits}
        with about(upload):
            found = reader.read(paths[upload], name=names[upload], **settings)
        define_custom_calls(found, options, limits)
        return found

    chosen = choose(names, read_entry, options, files.read(weights, limits.decompressed_bytes))
    require_real_ops(options, [each.side.module for each in chosen])
    needs_runner = (
        bool(options.entries or more_modules)
        or keeps_weights_outside(options, 1)
        or any(each.side.module.state for each in chosen)
    )
    sources = []
    for each in chosen:
        found, path = each.side.module, paths[each.upload]
        data, form = np.memmap(path, mode="r").data, wire.form_of(path)
        if found.without_globals:
            data, form = memoryview(found.without_globals), wire.Form.BYTECODE
        sources.append(
            Source(
                found,
                with_half_precision(each.options, found),
                data,
                form,
                limits,
                names[each.upload],
                each.side,
                each.profiles,
                options,
                needs_runner,
            )
        )
    return replace(sources[0], others=sources[1:])


def signature(source: Source) -> list[Argument]:
    return [
        Argument(
            name=each.name,
            dtype=each.type.dtype.name,
            shape=[
                size if isinstance(size, int) and size != UNKNOWN else None
                for size in each.type.shape
            ],
            dim_names=names,
            bounded=UNKNOWN not in each.type.shape or bool(each.annotations.shape_bounds),
            decides_shapes=index in deciding and not each.annotations.value_bounds,
            entry=program.side.entries[0] if source.others else None,
            position=position if position != index else None,
        )
        for program in source.every
        for inputs in [inputs_of(program.module, program.options)]
        for deciding in [deciding_inputs(program.module, program.limits)]
        for index, (position, each, names) in enumerate(
            zip(program.module.inputs, inputs, dim_names(inputs, program.options))
        )
    ]
