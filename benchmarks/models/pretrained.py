"""Loads a Hugging Face model, and traces it with `torch.export`."""

from collections.abc import Iterable

import numpy as np
import torch
import transformers

from benchmarks.models.catalogue import Model


class Network(torch.nn.Module):
    """Takes and returns plain tensors, by position. Their floats are f32, whatever `dtype` is."""

    def __init__(self, model: Model, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        whole = getattr(transformers, model.architecture).from_pretrained(
            model.repository, dtype=torch.float32, **model.config
        )
        self.network, self.model, self.dtype = whole.get_submodule(model.part), model, dtype
        # A buffer outside the state dict is invisible to torch-mlir's importer.
        for layer in self.modules():
            for name, buffer in list(layer.named_buffers(recurse=False)):
                layer.register_buffer(name, buffer, persistent=True)
        self.to(dtype).eval().requires_grad_(False)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        keywords = (each.keyword for each in self.model.inputs)
        outputs = self.network(**dict(zip(keywords, _cast(inputs, self.dtype))))
        return _cast(outputs.to_tuple()[self.model.outputs], torch.float32)

    def expected(self) -> list[np.ndarray]:
        return [output.numpy() for output in self(*self._examples())]

    def traced(self, dynamic: bool) -> torch.export.ExportedProgram:
        axes = [each.free_axes for each in self.model.inputs]
        dims = {
            axis: torch.export.Dim(axis.name, min=axis.min, max=axis.max)
            for free in axes
            for axis in free.values()
        }
        shapes = tuple({index: dims[axis] for index, axis in free.items()} for free in axes)
        return torch.export.export(
            self, self._examples(), dynamic_shapes=(shapes,) if dynamic else None
        )

    def _examples(self) -> tuple[torch.Tensor, ...]:
        return tuple(map(torch.from_numpy, self.model.examples()))


def _cast(tensors: Iterable[torch.Tensor], dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
    """Even a cast to the same type would leave a mark in the trace."""
    return tuple(x.to(dtype) if x.is_floating_point() and x.dtype != dtype else x for x in tensors)
