"""A trained mixture of experts that calls tools, Granite, as a pipeline and as a group that divides its experts."""

import json
import os
import signal

import pytest
from conftest import serve_file
from real_models import RealModel

GRANITE = RealModel("granite")
QUESTION = {"role": "user", "content": "What is the weather in Boston right now?"}
NAME, DESCRIPTION = "get_current_weather", "Get the current weather in a city"
SCHEMA = {
    "type": "object",
    "properties": {"location": {"type": "string", "description": "The name of the city"}},
    "required": ["location"],
}
RESULT = json.dumps({"temperature_celsius": 17, "sky": "foggy"})


@pytest.fixture(scope="module", autouse=True)
def model_hub():
    GRANITE.require_hub()


def serve_granite(folder, workers_per_stage, **settings):
    node = {"name": "local", "workers": 2, "threads": 1}
    config = {"model": GRANITE.address, "context": 2048, "workers_per_stage": workers_per_stage, "nodes": [node]}
    return serve_file(folder, config | settings)


@pytest.mark.parametrize("workers_per_stage", [1, 2], ids=["pipeline", "group"])
def test_float_gives_the_greedy_tokens_of_transformers(tmp_path, workers_per_stage):
    with serve_granite(tmp_path, workers_per_stage, precision="float") as cluster:
        assert len({worker["stage"] for worker in cluster.status()["workers"]}) == 2 // workers_per_stage
        for case in GRANITE.cases:
            GRANITE.assert_matches_transformers(cluster.client(), case)


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    # Without speculation a reply takes long enough that a worker is sure to be killed in the middle of it.
    with serve_granite(tmp_path_factory.mktemp("group"), 2, speculation=False) as cluster:
        yield cluster


class Killer:
    """Kills a worker at the first piece of each streamed reply, if it is `active`."""

    def __init__(self, cluster, active):
        self.cluster, self.active = cluster, active

    def drain(self, stream, is_piece):
        pauses = self.cluster.status()["pauses"]
        pending = self.active
        for event in stream:
            if pending and is_piece(event):
                os.kill(self.cluster.status()["workers"][1]["pid"], signal.SIGKILL)
                pending = False
        assert self.cluster.status()["pauses"] == pauses + self.active


def openai_loop(cluster, killer):
    tools = [{"type": "function", "function": {"name": NAME, "description": DESCRIPTION, "parameters": SCHEMA}}]

    def ask(messages):
        options = {"model": "granite", "tools": tools, "temperature": 0, "max_tokens": 100}
        with cluster.client().chat.completions.stream(messages=messages, **options) as stream:
            killer.drain(stream, lambda event: event.type in ("content.delta", "tool_calls.function.arguments.delta"))
            return stream.get_final_completion().choices[0]

    first = ask([QUESTION])
    assert first.finish_reason == "tool_calls"
    (call,) = first.message.tool_calls
    answer = ask([QUESTION, first.message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}])
    assert answer.finish_reason == "stop"
    return call.function.name, json.loads(call.function.arguments), answer.message.content


def anthropic_loop(cluster, killer):
    tools = [{"name": NAME, "description": DESCRIPTION, "input_schema": SCHEMA}]

    def ask(messages):
        options = {"model": "granite", "tools": tools, "max_tokens": 100, "extra_body": {"temperature": 0}}
        with cluster.anthropic_client().messages.stream(messages=messages, **options) as stream:
            killer.drain(stream, lambda event: event.type == "content_block_delta")
            return stream.get_final_message()

    first = ask([QUESTION])
    assert first.stop_reason == "tool_use"
    (call,) = first.content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    answer = ask([QUESTION, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}])
    assert answer.stop_reason == "end_turn"
    return call.name, call.input, answer.content[0].text


@pytest.mark.parametrize("loop", [openai_loop, anthropic_loop])
def test_it_chooses_a_tool_and_answers_from_its_result_also_through_lost_workers(group, loop):
    name, arguments, answer = loop(group, Killer(group, active=False))
    assert name == NAME
    assert "Boston" in arguments["location"]
    assert "17" in answer and "fog" in answer
    assert loop(group, Killer(group, active=True)) == (name, arguments, answer)


def test_it_calls_the_tool_again_in_a_later_turn(group):
    tools = [{"type": "function", "function": {"name": NAME, "description": DESCRIPTION, "parameters": SCHEMA}}]
    call = {"id": "a", "type": "function", "function": {"name": NAME, "arguments": '{"location": "Boston"}'}}
    messages = [
        QUESTION,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": RESULT},
        {"role": "assistant", "content": "It is 17 degrees and foggy in Boston."},
        {"role": "user", "content": "What about Paris?"},
    ]
    completion = group.client().chat.completions.create(model="granite", messages=messages, tools=tools, temperature=0)
    (call,) = completion.choices[0].message.tool_calls
    assert "Paris" in json.loads(call.function.arguments)["location"]
