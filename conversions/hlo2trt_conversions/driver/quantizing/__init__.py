"""Calibrates, keeps an accuracy budget, and quantizes. See docs/quantization.md."""

from hlo2trt_conversions.driver.quantizing.quantizing import Quantizing

__all__ = ["Quantizing"]
