"""Sizes that depend on data: a tensor is padded to its bound, with its size as a number."""
