"""What to change when a model splits and may not. Any caller may read it, so it names them all."""

from hlo2trt.options import Options

ASK_FOR_A_BUNDLE = (
    'Ask for a bundle instead of one engine: in the dashboard, untick "Fail unless it fits one '
    'engine"; on the command line or in Python, write to a .zip; over HTTP, submit a build '
    "without single_engine."
)
STOP_FORCING = (
    'To keep a forced op in TensorRT, take it out of force_fallback ("Ops to run in XLA").'
)
_ALLOW_XLA = (
    'Turn the option fallback on: in the dashboard, tick "Allow XLA segments"; on the command '
    "line, leave out --no-fallback."
)


def to_allow_a_split(options: Options, single_engine: bool, *, needs_xla: bool = True) -> str:
    """Every step that is needed, so that following the advice does not lead to more."""
    steps = [ASK_FOR_A_BUNDLE] * single_engine + [_ALLOW_XLA] * (needs_xla and not options.fallback)
    way = "run those ops in XLA" if needs_xla else "let it split into several engines"
    return "\n".join([f"Change the model, or else {way}.", *steps]) if steps else ""
