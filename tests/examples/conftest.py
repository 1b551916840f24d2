def pytest_addoption(parser):
    """The two exporters need different releases of PyTorch, so each has its own environment."""
    parser.addoption("--torch-mlir-python", help="an interpreter with torch-mlir and the client")
    parser.addoption("--torchax-python", help="an interpreter with torchax and the client")
