"""Two bundles or builds, side by side."""

from hlo2trt.bundle import Bundle
from hlo2trt.comparing import subjects
from hlo2trt.comparing.pairing import compare
from hlo2trt.comparing.table import Diff
from hlo2trt.files import StrPath

__all__ = ["Diff", "compare", "diff", "subjects"]


def diff(a: Bundle | StrPath, b: Bundle | StrPath, *, gpu: str | None = None) -> Diff:
    """Compares two bundles by their manifests. `Client.diff` takes builds too.

    Time is estimated on `gpu`, or else on the first known GPU that can run both.
    """
    return compare(subjects.of_bundle(a), subjects.of_bundle(b), gpu)
