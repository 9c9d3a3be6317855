"""Random weights write only what their schemas allow, as judged by jsonschema and Pydantic.

$CARAVAN_GENERATIONS is the number of replies from each model.
"""

import datetime
import enum
import ipaddress
import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import openai
import pytest
from pydantic import BaseModel, Field

GENERATIONS = int(os.environ.get("CARAVAN_GENERATIONS", 24))
CASES = [
    json.loads(line) for line in (Path(__file__).parents[1] / "coordinator/text/schemas.jsonl").read_text().splitlines()
]
QUESTION = [{"role": "user", "content": "?"}]

# Left alone, random weights would seldom close a string or their reasoning.
BIASES = {'"': 8, "}": 6, "]": 5, ",": 3, "@": 4, ".": 2}
FAMILY_BIASES = {
    "kimi-k2": {"</think>": 9, "<|im_end|>": 12, "<|tool_call_end|>": 9},
    "kimi-k3": {"<|close|>": 9, "<|end_of_msg|>": 12},
    "k2-horizon": {
        "</ifm|think>": 9,
        "<|ifm|im_end|>": 12,
        "</ifm|tool_call>": 6,
        **{f"</ifm|arg_{part}>": 8 for part in ("key", "type", "value")},
    },
}


class Color(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    weight: float = Field(gt=0, lt=90)


class Owner(BaseModel):
    name: str = Field(min_length=1, max_length=12, pattern=r"^\w+( \w+)*$")
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    colors: set[Color]
    friend: "Owner | None" = None


class Order(BaseModel):
    id: uuid.UUID
    day: datetime.date
    host: ipaddress.IPv4Address
    price: float = Field(ge=0, le=1000, multiple_of=0.5)
    size: tuple[int, bool]
    stock: dict[Color, int]


def as_arguments(schema):
    if schema.get("type") == "object":
        return schema
    inner = {key: value for key, value in schema.items() if key != "$defs"}
    return {"type": "object", "properties": {"v": inner}, "required": ["v"], "$defs": schema.get("$defs", {})}


MODELS = {model.__name__: model for model in (Owner, Order)}
SCHEMAS = [model.model_json_schema() for model in MODELS.values()] + [as_arguments(case["schema"]) for case in CASES]


def validator(schema):
    return jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())


def without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


def check(text, schema):
    validator(schema).validate(json.loads(text, object_pairs_hook=without_repeats))
    if model := MODELS.get(schema.get("title")):
        model.model_validate_json(text)


def generate(client, options, number):
    """Checks one reply, and says whether it came to its end."""
    schemas = {f"tool_{i}": SCHEMAS[(7 * number + i) % len(SCHEMAS)] for i in range(2)}
    calls = number % 4 != 0
    if calls:
        tools = [{"name": name, "parameters": schema, "strict": True} for name, schema in schemas.items()]
        demand = {"tools": [{"type": "function", "function": tool} for tool in tools], "tool_choice": "required"}
    else:
        answer = {"name": "answer", "schema": schemas["tool_0"], "strict": True}
        demand = {"response_format": {"type": "json_schema", "json_schema": answer}}
    syntax = ("xml", "xml_typed", "json")[number % 3]
    kwargs = {"tool_call_format": syntax, "tool_presentation_format": "json", "thinking_effort": None}
    choice = client.chat.completions.create(
        **options, **demand, seed=number, extra_body={"chat_template_kwargs": kwargs}
    ).choices[0]

    if choice.finish_reason == "length":
        return False
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    for call in choice.message.tool_calls if calls else []:
        check(call.function.arguments, schemas[call.function.name])
    if not calls:
        check(choice.message.content, schemas["tool_0"])
    return True


def test_the_cases_are_labelled_as_jsonschema_would():
    for case in CASES:
        for label in ("valid", "invalid"):
            for value in case[label]:
                assert validator(case["schema"]).is_valid(value) == (label == "valid"), (case["name"], value)


def test_every_reply_that_ends_satisfies_its_schema(chat_cluster):
    client = chat_cluster.client()
    logit_bias = {}
    for text, bias in (BIASES | FAMILY_BIASES[chat_cluster.family]).items():
        body = {"prompt": text, "add_special_tokens": False}
        (token,) = client.post(f"{chat_cluster.url}/tokenize", body=body, cast_to=object)["tokens"]
        logit_bias[str(token)] = bias
    options = {"model": "any", "messages": QUESTION, "max_tokens": 400, "top_p": 1, "logit_bias": logit_bias}
    with ThreadPoolExecutor(8) as pool:
        ended = sum(pool.map(lambda number: generate(client, options, number), range(GENERATIONS)))
    print(f"{chat_cluster.family}: {ended} of {GENERATIONS} replies ended, all of them valid")
    assert ended >= 0.75 * GENERATIONS


def test_a_strict_schema_that_cannot_be_enforced_is_refused(cluster):
    schema = {"type": "array", "contains": {"const": 1}}
    with pytest.raises(openai.BadRequestError, match="'contains' at # cannot be enforced"):
        cluster.client().chat.completions.create(
            model="any",
            messages=QUESTION,
            response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema, "strict": True}},
        )
