"""Notices when another distribution has removed or replaced files of the `hlo2trt` package.

`hlo2trt-client` installs the same package, and installers let either take the other's files. To
depend on the client instead would need a package index. This module imports nothing of ours.
"""

import base64
import csv
import hashlib
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_REMOVED = "is missing. Uninstalling or upgrading hlo2trt-client removes files that hlo2trt shares"
_REPLACED = "has been replaced by another release's, as hlo2trt-client was installed over hlo2trt"
_MEND = """\
Reinstall hlo2trt, which includes the client, from the wheel, folder or git URL that it came from:
  pip uninstall --yes hlo2trt-client
  pip install --force-reinstall --no-deps WHEEL_OR_URL"""


def damage() -> str | None:
    """What is wrong and how to mend it, or None."""
    home = Path(__file__).parents[1]
    installed = next(iter(metadata.distributions(name="hlo2trt", path=[str(home)])), None)
    has_client = any(metadata.distributions(name="hlo2trt-client"))
    if installed is None:
        return _hidden(home.parent / "client" / "hlo2trt") if has_client else None
    # Not `files`, which leaves out those that are missing.
    for name, digest, _ in csv.reader((installed.read_text("RECORD") or "").splitlines()):
        if name.startswith("hlo2trt/") and digest:
            if not (path := home / name).is_file():
                return f"{path} {_REMOVED}.\n{_MEND}"
            if has_client and digest != _digest(path, digest.partition("=")[0]):
                return f"{path} {_REPLACED}.\n{_MEND}"
    return None


def _hidden(in_checkout: Path) -> str | None:
    """An editable install comes later on the path than an installed client."""
    found = find_spec("hlo2trt")
    if in_checkout.is_dir() and found and found.origin != str(in_checkout / "__init__.py"):
        return f"hlo2trt-client hides {in_checkout}. Remove it: pip uninstall hlo2trt-client"
    return None


def _digest(path: Path, algorithm: str) -> str:
    """As a wheel's RECORD spells it."""
    found = hashlib.new(algorithm, path.read_bytes()).digest()
    return f"{algorithm}={base64.urlsafe_b64encode(found).decode().rstrip('=')}"
