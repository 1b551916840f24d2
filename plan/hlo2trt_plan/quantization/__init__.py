"""Quantizes the products of a graph that is in half precision. See docs/quantization.md."""
