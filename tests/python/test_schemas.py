"""The published JSON Schemas take what Fermata takes, and catch slips."""

import json
import os
from pathlib import Path

import pytest
import yaml
from conftest import PROJECT
from jsonschema import Draft202012Validator


def validator(name):
    schema = json.loads((PROJECT / "schemas" / f"{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_examples_and_their_scenarios_fit():
    examples = PROJECT / "examples"
    corpus = Path(os.environ.get("FERMATA_TEST_CORPUS", examples))
    definitions = [
        json.loads(path.read_text()) for path in {*examples.glob("*.json"), *corpus.rglob("*.json")}
    ]
    workflows = [definition for definition in definitions if "tasks" in definition]
    scenarios = [yaml.safe_load(path.read_text()) for path in examples.glob("*.test.yaml")]
    assert len(workflows) >= len(scenarios) > 0
    for name, documents in [("workflow", workflows), ("scenario", scenarios)]:
        for document in documents:
            validator(name).validate(document)


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("workflow", {"name": "a", "tasks": [{"name": "no reference"}]}),
        ("scenario", {"definition": "a.json", "expcet": {}}),
        ("scenario", {"definition": "a.json", "scenarios": [{"signals": [{"task": "when?"}]}]}),
    ],
)
def test_slips_do_not_fit(name, document):
    assert not validator(name).is_valid(document)
