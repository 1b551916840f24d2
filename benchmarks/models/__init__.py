"""The models that `benchmarks.export` writes, and their exporters. Imports nothing of hlo2trt."""
