"""Programs written against a release keep working. Never edit a release's record: mend the code."""

import copy
import json

import pytest
from support.surface import RELEASES, breaks, present_surface


@pytest.mark.parametrize("release", sorted(RELEASES.glob("*.json")), ids=lambda path: path.stem)
def test_all_that_was_released_is_still_there(release):
    assert breaks(json.loads(release.read_text()), present_surface()) == []


@pytest.mark.parametrize(
    ("name", "aspect", "change"),
    [
        ("covey.train", None, None),
        ("covey.core.Team.view", None, None),
        ("covey.MAPPO setting clip", None, None),
        ("task spread setting N", None, None),
        ("command eval setting json", None, None),
        ("covey.train", "parameters", lambda old: [old[1], old[0], *old[2:]]),
        ("covey.train", "parameters", lambda old: [*old[:2], *old[3:]]),
        ("covey.train", "parameters", lambda old: [*old, ["more", "keyword", "required"]]),
        ("covey.core.Rollout", "fields", lambda old: old[::-1]),
        ("covey.core.Observation", "fields", lambda old: [*old, "entities"]),
        ("covey.core.Policy", "abstract methods", lambda old: [*old, "values"]),
        ("covey.InputError", "bases", lambda old: old[1:]),
        ("algorithm mappo setting critic", "choices", lambda old: old[1:]),
        ("command train", "words", lambda old: old[::-1]),
    ],
)
def test_each_kind_of_break_is_noticed(name, aspect, change):
    released = json.loads((RELEASES / "format-1.json").read_text())
    changed = copy.deepcopy(released)
    if aspect is None:
        del changed[name]
    else:
        changed[name][aspect] = change(changed[name][aspect])
    (message,) = breaks(released, changed)
    assert message.startswith(name)
