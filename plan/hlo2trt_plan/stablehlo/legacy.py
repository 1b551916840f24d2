"""Respells the attributes of text from before 2024, when lists of sizes were dense tensors."""

import re

_LISTS = (
    "base_dilations broadcast_dimensions broadcast_sizes dimensions edge_padding_high "
    "edge_padding_low fft_length interior_padding known_expanding_dimensions "
    "known_nonexpanding_dimensions lhs_dilation limit_indices permutation rhs_dilation "
    "slice_sizes start_indices strides window_dilations window_dimensions window_reversal "
    "window_strides"
)
_DENSE_LIST = re.compile(
    rf"\b({'|'.join(_LISTS.split())})\s*=\s*dense<\[?([-\w, ]*)\]?>\s*:\s*"
    r"tensor<(\d{1,3})x(i64|i1)>"
)


def modernised(text: str) -> str:
    return _DENSE_LIST.sub(_as_array, text)


def _as_array(match: re.Match[str]) -> str:
    name, items, count, dtype = match.groups()
    if "," not in items:
        items = ", ".join([items] * int(count))
    array = f"{name} = array<{dtype}: {items}>" if items else f"{name} = array<{dtype}>"
    return array.ljust(len(match[0]))  # keeps later columns where the user sees them
