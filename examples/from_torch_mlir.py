"""A PyTorch model through torch-mlir, with a dynamic batch, checked against PyTorch's result."""

import torch
from torch import nn
from torch_mlir import fx

import hlo2trt

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 8, 3, padding=1),
    nn.BatchNorm2d(8),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(8 * 8 * 8, 10),
).eval()

images = torch.randn(4, 3, 16, 16)
batch = torch.export.Dim("batch", max=32)
program = torch.export.export(model, (images,), dynamic_shapes=[{0: batch}])
module = fx.export_and_import(program, output_type="stablehlo")

# The module keeps neither the names of dynamic sizes nor their bounds.
options = {"dim_names": {"in0": ["batch", None, None, None]}, "dims": {"batch": "1:8:32"}}
sample = {"in0": images.numpy(), "out0": model(images).detach().numpy()}
with hlo2trt.Client() as client:
    build = client.build(module, "cnn.engine", options, samples=[sample])
print(f"Wrote cnn.engine. The check of its {build.checks[0].checked} {build.checks[0].verdict}.")
