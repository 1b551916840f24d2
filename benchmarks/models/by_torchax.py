"""Exports a pretrained model through torchax, with its weights in the module."""

from pathlib import Path

from torchax.export import exported_program_to_jax

from benchmarks.models.by_jax import write_function
from benchmarks.models.catalogue import MODELS
from benchmarks.models.pretrained import Network


def export(name: str, dynamic: bool, folder: Path) -> None:
    model = MODELS[name]
    network = Network(model)
    expected, program = network.expected(), network.traced(dynamic)
    program.example_inputs = None  # With them, torch adds checks that torchax has no op for.
    weights, forward = exported_program_to_jax(program)
    write_function(lambda *inputs: forward(weights, inputs), model, expected, dynamic, folder)
