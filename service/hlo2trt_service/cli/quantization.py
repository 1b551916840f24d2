"""What quantization did, as text for a person."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hlo2trt.quantization import Quantization, QuantizedLayer

_MOST_LINES = 10


def as_lines(found: Quantization | None, verbose: bool) -> Iterator[str]:
    if not (found and found.layers):  # With none, the plan has a warning that says why.
        return
    yield _counts(found)
    measured = [x for x in found.layers if x.added_error is not None]
    # Those that a budget kept are marked in its ranking.
    left = [x for x in found.layers if not (x.weights or (x.kept_for_accuracy and measured))]
    if left:
        yield "Left unquantized:"
        yield from _first([f"  {_named(x)}: {x.kept_because}." for x in left], verbose)
    if measured:
        yield "The outputs' relative error with only that layer quantized:"
        ranked = sorted(measured, key=lambda x: -(x.added_error or 0))
        last_kept = max((k for k, x in enumerate(ranked, 1) if x.kept_for_accuracy), default=0)
        yield from _first([*map(_ranked, ranked)], verbose, max(last_kept, _MOST_LINES))
    if verbose:
        yield "Layers in run order:"
        yield from map(_listed, found.layers)


def _counts(found: Quantization) -> str:
    layers = found.distinct_layers
    types, count = Counter(_types(x) for x in layers if x.weights), len(layers)
    text = f"Quantized {types.total()} of {count} layer{'s' * (count > 1)}"
    text += ": " * bool(types) + ", ".join(f"{n} with {kind}" for kind, n in types.most_common())
    if calls := found.calibration_calls:
        text += f". Calibrated on {calls} set{'s' * (calls > 1)} of inputs"
    return f"{text}."


def _types(layer: QuantizedLayer) -> str:
    if not layer.activations:
        return f"{layer.weights} weights"
    own = "" if layer.activations == layer.weights else f"{layer.activations} "
    return f"{layer.weights} weights and {own}activations"


def _named(layer: QuantizedLayer) -> str:
    places = layer.source.line and layer.source.short, layer.entry and f"in {layer.entry}"
    told = ", ".join(place for place in places if place)
    return f"{layer.name} ({told})" if told else layer.name


def _ranked(layer: QuantizedLayer) -> str:
    mark = ", kept in half precision" * layer.kept_for_accuracy
    return f"  {layer.added_error:.1e}  {_named(layer)}{mark}"


def _listed(layer: QuantizedLayer) -> str:
    facts = [f"{layer.op} {layer.shape}", _types(layer) if layer.weights else "not quantized"]
    facts += [f"blocks of {layer.block_size}"] * bool(layer.block_size)
    facts += ["smoothed"] * layer.smoothed
    if layer.weight_error is not None:
        facts.append(f"weight error {layer.weight_error:.1e}")
    return f"  {_named(layer)}: {', '.join(facts)}"


def _first(rows: Sequence[str], verbose: bool, most: int = _MOST_LINES) -> Sequence[str]:
    if verbose or len(rows) <= most + 1:
        return rows
    return [*rows[:most], f"  ... and {len(rows) - most} more, which -v shows."]
