import hashlib
import io
import random
from pathlib import Path

import pytest

from hlo2trt.digests import BATCH_BYTES, HashingWriter


def write(content, file):
    with HashingWriter(file) as writer:
        for at in range(0, len(content), 2**16):
            writer.write(content[at : at + 2**16])
    return writer.sha256.hexdigest()


@pytest.mark.parametrize("size", [0, 1, BATCH_BYTES, 5 * BATCH_BYTES + 7])
def test_chunks_are_hashed_and_written_in_order(size):
    content, file = random.Random(size).randbytes(size), io.BytesIO()
    assert write(content, file) == hashlib.sha256(content).hexdigest()
    assert file.getvalue() == content


@pytest.mark.parametrize("size", [1, 3 * BATCH_BYTES])
def test_a_full_disk_is_reported_to_the_caller(size):
    with (
        Path("/dev/full").open("wb", buffering=0) as file,
        pytest.raises(OSError, match="No space"),
    ):
        write(bytes(size), file)
