"""Reads a module in any wire form into the graph's own ops."""

import io
import mmap
from collections.abc import Callable
from functools import cache, cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from jax import export
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hlo2trt.errors import (
    Cause,
    InvalidModuleError,
    InvalidOptionsError,
    LimitExceededError,
    UnsupportedError,
)
from hlo2trt.formats import GET_IT_AGAIN
from hlo2trt_plan.graph.module import Annotations, Module, Written
from hlo2trt_plan.graph.ssa import Region, Value
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.stablehlo import (
    annotations,
    attributes,
    damage,
    legacy,
    locations,
    nesting,
    program_globals,
    resources,
    strings,
    wire,
)
from hlo2trt_plan.stablehlo.context import new_context
from hlo2trt_plan.stablehlo.wire import WHAT_TO_SEND, Form

_TARGETS = {"stablehlo.custom_call": "call_target_name", "stablehlo.composite": "name"}


def read(
    path: Path,
    *,
    name: str = "module",
    entry: str | None = None,
    limits: Limits = Limits(),
    preferred: str | None = None,
) -> Module:
    """`name` stands for the file in locations. Weights stay views of `path`.

    With no `entry`, the function called `preferred` is the entry, unless there is only one.
    """
    form, reader = wire.form_of(path), Reader(name, limits, str(path))
    reader.preferred = preferred
    if form == Form.TEXT:
        return reader.of_text(path.read_bytes().decode("utf-8-sig", "surrogateescape"), entry)
    if form == Form.BYTECODE:
        damage.require_whole(mapped := _mapped(path), "MLIR bytecode")
        if marked := strings.in_bytecode(mapped):
            reader.bytecode = memoryview(marked)
            return reader.of_parsed(lambda: ir.Module.parse(marked, reader.context), entry)
        reader.bytecode = mapped
        return reader.of_parsed(lambda: ir.Module.parseFile(str(path), reader.context), entry)
    if form == Form.PORTABLE_ARTIFACT:
        damage.require_whole(_mapped(path), "a portable artifact")
        return reader.of_artifact(path.read_bytes(), entry)
    return _of_jax_export(reader, path, entry)


def _mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _of_jax_export(reader: "Reader", path: Path, entry: str | None) -> Module:
    try:
        exported = export.deserialize(_mapped(path))
    except UnicodeDecodeError:
        raise wire.not_a_module("a jax.export file whose own names are not UTF-8") from None
    except Exception:  # flatbuffers checks nothing, so damage surfaces as any error at all
        raise damage.of_export(_mapped(path)) from None
    if not resources.is_whole(memoryview(exported.mlir_module_serialized)):
        raise damage.of_export(_mapped(path))
    module = reader.of_artifact(exported.mlir_module_serialized, entry)
    try:
        _add_signature(module, exported)
    except (LookupError, ValueError):
        raise damage.of_export(_mapped(path)) from None
    return module


def _add_signature(module: Module, exported: export.Exported) -> None:
    if len(platforms := exported.platforms) > 1:
        chosen = platforms.index("cuda") if "cuda" in platforms else 0
        module.bound[0] = np.array(chosen, module.main.arguments[0].dtype)
    signature = [(aval.shape, aval.dtype) for aval in exported.in_avals]
    module.restore_unused_inputs(exported.module_kept_var_idx, signature)
    for position, (shape, _) in zip(module.inputs, signature):
        names = {axis: str(size) for axis, size in enumerate(shape) if str(size).isidentifier()}
        module.annotations[position].dim_names = names
    annotations.name_unused_inputs(module, exported.in_tree)


class Reader:
    def __init__(self, name: str, limits: Limits = Limits(), path: str = "-") -> None:
        self.context = new_context()
        self.bytecode: memoryview | None = None
        self.preferred: str | None = None
        self._limits, self._locations = limits, locations.Locations(name, ("-", path))
        self._values: dict[Any, list[Value]] = {}
        self._op_count = 0
        self._types = cache(lambda type: attributes.tensor_types(type, limits))
        self._attribute = cache(lambda attr: attributes.python_value(attr, self._blob, limits))

    def of_text(self, text: str, entry: str | None = None) -> Module:
        text = strings.in_text(text)
        nesting.require_shallow(text, self._limits)

        def parse() -> Any:
            generic = locations.without_empty(text)
            generic = program_globals.in_generic_form(generic) if "ml_program." in text else generic
            try:
                return ir.Module.parse(generic, self.context)
            except ir.MLIRError:
                if (modern := legacy.modernised(generic)) == generic:
                    raise
                self.context = new_context()
                return ir.Module.parse(modern, self.context)

        module = self.of_parsed(parse, entry, text)
        module.text = text
        return module

    def of_artifact(self, artifact: bytes, entry: str | None) -> Module:
        artifact = strings.in_bytecode(memoryview(artifact)) or artifact
        return self.of_parsed(
            lambda: stablehlo.deserialize_portable_artifact(self.context, artifact), entry
        )

    def of_parsed(
        self, parse: Callable[[], Any], entry: str | None, text: str | None = None
    ) -> Module:
        try:
            self._parsed = parse()
        except ir.MLIRError as error:
            causes = [
                self._locations.origin(
                    ir.Location.from_attr(found.location.attr, self.context)
                ).cause(found.message[:500])
                for found in error.error_diagnostics
            ]
            causes = causes or [Cause(message="The module cannot be parsed.")]
            advice = damage.advice(text, causes)
            raise InvalidModuleError.because(*causes, advice=advice) from None
        except (ValueError, UnicodeDecodeError):
            raise InvalidModuleError(
                "The module is damaged, or from a newer StableHLO than "
                f"{stablehlo.get_current_version()}. {GET_IT_AGAIN} If it is whole, export it "
                "for that version or an older one."
            ) from None
        had_globals = program_globals.thread(self._parsed)
        module = self._module(self._parsed.operation, entry)
        module.without_globals = bytes(self._written()) if had_globals else None
        return module

    def _module(self, top: Any, entry: str | None) -> Module:
        members = [view.operation for view in top.regions[0].blocks[0].operations]
        functions = {
            op.attributes["sym_name"].value: op
            for op in members
            if op.name == "func.func" and len(op.regions[0].blocks)
        }
        entry = _entry(functions, entry, self.preferred)
        regions = {name: self._region(op.regions[0], 0) for name, op in functions.items()}
        counts = self._attributes(top)
        devices = counts.get("mhlo.num_partitions", 1) * counts.get("mhlo.num_replicas", 1)
        module = Module(regions, entry, self._annotations(functions, entry), devices)
        self._name_results(module, functions[entry])
        declared = {
            name: self._attributes(op).get("arg_attrs", ()) for name, op in functions.items()
        }
        annotations.add_jax_names(module, lambda name: declared.get(name, ()))
        return module

    def _annotations(self, functions: dict[str, Any], entry: str) -> list[Annotations]:
        function = functions[entry]
        arguments = function.regions[0].blocks[0].arguments
        given = self._attributes(function).get("arg_attrs")
        return [
            annotations.of_argument(
                _name_of(argument, functions),
                given[index] if given else {},
            )
            for index, argument in enumerate(arguments)
            for _ in self._types(argument.type)
        ]

    def _name_results(self, module: Module, function: Any) -> None:
        types = function.attributes["function_type"].value.results
        for type, attrs in zip(types, self._attributes(function).get("res_attrs") or repeat({})):
            if stored := attrs.get(program_globals.STORED):
                module.stores[stored] = len(module.result_names)
            name = attrs.get("jax.result_info")
            name = f"result.{name.removeprefix('result')}" if isinstance(name, str) else None
            module.result_names += [name] * len(self._types(type))

    def _region(self, region: Any, depth: int) -> Region:
        self._limits.require_depth(depth, "Regions")
        if len(region.blocks) != 1:
            raise UnsupportedError("A region has several blocks; StableHLO's have one.")
        block = region.blocks[0]
        for argument in block.arguments:
            self._values[argument] = [Value(type) for type in self._types(argument.type)]
        body = [view.operation for view in block.operations]
        ops = [op for source in body[:-1] if (op := self._op(source, depth))]
        results = self._leaves(body[-1].operands) if body else []
        return Region(self._leaves(block.arguments), ops, results)

    def _op(self, source: Any, depth: int) -> Written | None:
        self._op_count += 1
        if self._op_count > self._limits.ops:
            raise LimitExceededError(
                f"The module has more than {self._limits.ops} ops (HLO2TRT_MAX_OPS)."
            )
        name, operands = source.name, self._leaves(source.operands)
        origin = self._locations.origin(source.location)._replace(op=name, target=_target(source))
        try:
            types = [self._types(result.type) for result in source.results]
            attrs = self._attributes(source)
        except (UnsupportedError, LimitExceededError) as error:
            raise error.because(origin.cause(f"{name}: {error}")) from None
        op, leaves = None, iter(operands)
        if name == "stablehlo.get_tuple_element":
            whole = source.operands[0].type
            before = sum(len(self._types(whole.get_type(i))) for i in range(attrs["index"]))
            leaves = iter(operands[before:])
        elif name != "stablehlo.tuple":
            regions = [self._region(region, depth + 1) for region in source.regions]
            op = Written(
                name, operands, [t for group in types for t in group], attrs, regions, origin
            )
            leaves = iter(op.results)
        for result, group in zip(source.results, types):
            self._values[result] = [next(leaves) for _ in group]
        return op

    def _leaves(self, values: Any) -> list[Value]:
        return [leaf for value in values for leaf in self._values[value]]

    def _attributes(self, op: Any) -> dict[str, Any]:
        attrs, given = dict[str, Any](), op.attributes
        for name in given:
            try:
                attr = given[name]
            except TypeError:  # jaxlib has no class for complex tensors
                text = op.get_asm(use_local_scope=True, assume_verified=True)
                attrs[name] = attributes.printed_tensor(text, self._types(op.result.type)[0])
                continue
            attrs[name] = self._attribute(attr)
            if key := attributes.resource_key(attr):
                attrs["name"] = key
        if op.name == "stablehlo.custom_call":
            kept = (f"{name} = {given[name]}" for name in given if not _is_sharding(name))
            attrs["printed"] = strings.as_original(", ".join(kept))
        return attrs

    def _blob(self, key: str) -> memoryview:
        if key not in self._blobs:
            raise InvalidModuleError(
                f"The weights {key} are not in the module. It is cut short, or its constants "
                "were elided: export it again, whole."
            )
        return self._blobs[key]

    @cached_property
    def _blobs(self) -> dict[str, memoryview]:
        return resources.blobs(self._written() if self.bytecode is None else self.bytecode)

    def _written(self) -> memoryview:
        self._parsed.operation.write_bytecode(buffer := io.BytesIO())
        return buffer.getbuffer()


def _entry(functions: dict[str, Any], wanted: str | None, preferred: str | None) -> str:
    if not functions:
        raise InvalidModuleError(f"The module has no function; it may be cut short. {WHAT_TO_SEND}")
    public = [
        name
        for name, op in functions.items()
        if "sym_visibility" not in op.attributes
        or op.attributes["sym_visibility"].value == "public"
    ]
    if preferred and not wanted and (preferred in public or len(public) > 1):
        wanted = preferred
    entry = wanted or (public[0] if len(public) == 1 and "main" not in functions else "main")
    if entry not in functions:
        raise InvalidOptionsError(
            f"The module has no function called {entry}. "
            f"Set the option `{'entries' if preferred else 'entry'}` to one of: "
            f"{', '.join(public or functions)}."
        )
    return entry


def _target(op: Any) -> str | None:
    attribute = _TARGETS.get(op.name)
    return str(op.attributes[attribute].value)[:100] if attribute else None


def _is_sharding(attribute: str) -> bool:
    return attribute.startswith("sdy.") or attribute == "mhlo.sharding"


def _name_of(argument: Any, functions: dict[str, Any]) -> str | None:
    """With dynamic shapes JAX names only the arguments of the function that `main` wraps."""
    if isinstance(argument.location, ir.NameLoc):
        return str(argument.location.name_str)
    for use in argument.uses:
        call = use.owner.operation
        if call.name == "func.call" and (callee := functions.get(call.attributes["callee"].value)):
            return _name_of(callee.regions[0].blocks[0].arguments[use.operand_number], {})
    return None
