"""Photographs and English text to calibrate and to measure accuracy with.

The photographs are Tux Paint's stamps (GPL 2, Bill Kendrick and contributors), from Debian's
tuxpaint-stamps-default. The text is Python's language reference (PSF licence, the Python Software
Foundation), which every Python holds for `help`.
"""

import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image, ImageOps

STAMPS = Path("/usr/share/tuxpaint/stamps")
_DRAWN = {"cartoon", "symbols", "seasonal"}
_SIDE, _SMALLEST = 224, 100
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def photographs() -> np.ndarray:
    """Each on white, as ImageNet's models take them, in a fixed random order."""
    paths = sorted(x for x in STAMPS.rglob("*.png") if not _DRAWN & {*x.parts})
    if not paths:
        raise SystemExit("Install Debian's tuxpaint-stamps-default for the photographs.")
    images = []
    for path in paths:
        stamp = Image.open(path).convert("RGBA")
        if max(stamp.size) >= _SMALLEST and "mirror" not in path.stem:
            flat = Image.alpha_composite(Image.new("RGBA", stamp.size, "white"), stamp)
            images.append(ImageOps.pad(flat.convert("RGB"), (_SIDE, _SIDE), color="white"))
    pixels = np.random.default_rng(0).permutation(np.array(images, np.float32))
    return np.ascontiguousarray(((pixels / 255 - _MEAN) / _DEVIATION).transpose(0, 3, 1, 2))


def paragraphs() -> list[str]:
    """Those of prose, each once."""
    blocks = (block for name in sorted(topics) for block in topics[name].split("\n\n"))
    prose = (
        x for x in blocks if len(x) > 200 and x[0].isupper() and "  " not in x.replace(".  ", "")
    )
    return [*dict.fromkeys(" ".join(x.split()) for x in prose)]


def sentences() -> list[str]:
    """In a fixed random order."""
    found = {x for text in paragraphs() for x in re.split(r"(?<=\.) (?=[A-Z])", text)}
    return np.random.default_rng(0).permutation(sorted(x for x in found if len(x) > 40)).tolist()
