import pytest
from pydantic import create_model

from tests.compatibility.surfaces import SURFACES, breaches, released, schema_facts


@pytest.mark.parametrize("name", SURFACES)
def test_what_was_released_still_holds(name):
    assert released(name)
    assert breaches(released(name), set(SURFACES[name]())) == []


@pytest.mark.parametrize(
    ("fields", "allowed"),
    [
        ({"size": (int, 1), "extra": (str, "")}, True),
        ({"size": (int | str, 1)}, True),
        ({"size": (int, 1), "extra": (str, ...)}, False),
        ({"size": (int, 2)}, False),
        ({"size": (float, 1)}, False),
        ({"length": (int, 1)}, False),
    ],
    ids=["added", "widened", "demanded", "default", "type", "renamed"],
)
def test_only_additions_pass(fields, allowed):
    def facts(**fields):
        return set(schema_facts("Thing", create_model("Thing", **fields).model_json_schema()))

    assert (breaches(facts(size=(int, 1)), facts(**fields)) == []) == allowed


@pytest.mark.parametrize(
    ("default", "allowed"),
    [({"size": 1, "extra": 0}, True), ({"size": 2, "extra": 0}, False), ({"extra": 0}, False)],
    ids=["added", "changed", "dropped"],
)
def test_an_object_default_may_only_gain_fields(default, allowed):
    before, now = (set(schema_facts("Thing", {"default": each})) for each in ({"size": 1}, default))
    assert (breaches(before, now) == []) == allowed
