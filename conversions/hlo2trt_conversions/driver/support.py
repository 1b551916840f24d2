"""How each op of the StableHLO spec fares. The list is generated: see docs/ops.md."""

from pathlib import Path

from pydantic import TypeAdapter

from hlo2trt.report import OpSupport

TABLE = Path(__file__).with_name("support.json")


def op_support() -> list[OpSupport]:
    """Read from a file, so that the API's process need not load jaxlib."""
    return TypeAdapter(list[OpSupport]).validate_json(TABLE.read_bytes())
