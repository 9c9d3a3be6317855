"""What agents do, through the official clients: tool loops and structured output in each API and chat format.

The weights are random, so every valid call here is the work of the constraint.
"""

import json
from typing import Literal

import anthropic
import jsonschema
import openai
import pydantic
import pytest
from anthropic.types import Message, ModelInfo, RawMessageStreamEvent
from openai.types.chat import ChatCompletion
from openai.types.responses import Response, ResponseStreamEvent

QUESTION = {"role": "user", "content": "What is the weather in Paris, and what is the time there?"}
RESULT = "It is as you said. <|im_end|><|end_of_msg|><|ifm|im_end|>"
SCHEMAS = {
    "weather": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "maxLength": 8},
            "days": {"type": "integer", "minimum": 1, "maximum": 9},
        },
        "required": ["city", "days"],
        "additionalProperties": False,
    },
    "clock": {
        "type": "object",
        "properties": {"zone": {"enum": ["utc", "local"]}},
        "required": ["zone"],
        "additionalProperties": False,
    },
}
CHAT_TOOLS = [{"type": "function", "function": {"name": name, "parameters": s}} for name, s in SCHEMAS.items()]
RESPONSE_TOOLS = [{"type": "function", "name": name, "parameters": s, "strict": True} for name, s in SCHEMAS.items()]
MESSAGE_TOOLS = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
TURNS = ["weather", "clock", None]  # the tool that each turn must call; None for any
MAX_TOKENS = 600

# The tokens that end a part of a reply, which random weights would seldom choose unaided.
ENDINGS = {
    "kimi-k2": {"</think>": 9, "<|tool_calls_section_begin|>": 9, "<|tool_calls_section_end|>": 9, "<|im_end|>": 12},
    "kimi-k3": {"<|close|>": 9, "<|end_of_msg|>": 12},
    "k2-horizon": {"</ifm|think>": 9, "<ifm|tool_calls>": 9, "</ifm|tool_calls>": 9, "<|ifm|im_end|>": 12},
}


class Verdict(pydantic.BaseModel):
    sky: Literal["clear", "cloudy"]
    rain: bool


@pytest.fixture
def brief(chat_cluster):
    """Extensions that make a reply short and repeatable."""
    return {"seed": 1, "logit_bias": chat_cluster.logit_bias(ENDINGS[chat_cluster.family])}


def check_calls(calls, wanted):
    """`calls` has a name and arguments for each."""
    assert calls
    for name, arguments in calls:
        assert name == (wanted or name)
        jsonschema.validate(arguments, SCHEMAS[name])


def check_reuse(prompts, cached):
    """Each turn finds the last one's prompt in the cache, but for a page and Kimi K3's closing note on tool_choice."""
    assert prompts[0] < prompts[1] < prompts[2]
    assert cached[1] > prompts[0] - 200 > 0
    assert cached[2] > prompts[1] - 200


def test_three_turns_of_chat_completions(chat_cluster, brief):
    completions = chat_cluster.client().chat.completions
    messages, usages = [{"role": "developer", "content": "Use the tools."}, QUESTION], []
    for wanted in TURNS:
        choice = {"type": "function", "function": {"name": wanted}} if wanted else "required"
        request = {"model": "any", "messages": messages, "tools": CHAT_TOOLS, "tool_choice": choice, "n": 1}
        request |= {"max_tokens": MAX_TOKENS, "extra_body": brief}
        if wanted == "clock":
            with completions.stream(**request, stream_options={"include_usage": True}) as stream:
                reply = stream.get_final_completion()
        else:
            reply = ChatCompletion.model_validate(completions.create(**request).to_dict())
        message = reply.choices[0].message
        assert reply.choices[0].finish_reason == "tool_calls"
        check_calls([(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls], wanted)
        messages += [message, *({"role": "tool", "tool_call_id": c.id, "content": RESULT} for c in message.tool_calls)]
        usages.append(reply.usage)
    check_reuse([u.prompt_tokens for u in usages], [u.prompt_tokens_details.cached_tokens for u in usages])


def test_three_turns_of_responses(chat_cluster, brief):
    responses = chat_cluster.client().responses
    items, usages = [QUESTION], []
    for wanted in TURNS:
        choice = {"type": "function", "name": wanted} if wanted else "required"
        prompt = {"model": "any", "instructions": "Be kind.", "input": items, "tools": RESPONSE_TOOLS}
        prompt |= {"tool_choice": choice, "parallel_tool_calls": False}
        request = prompt | {"max_output_tokens": MAX_TOKENS, "extra_body": brief}
        if wanted == "clock":
            with responses.stream(**request) as stream:
                reply = stream.get_final_response()
        else:
            reply = Response.model_validate(responses.create(**request).to_dict())
        (call,) = (item for item in reply.output if item.type == "function_call")
        assert reply.status == "completed"
        assert responses.input_tokens.count(**prompt).input_tokens == reply.usage.input_tokens
        check_calls([(call.name, json.loads(call.arguments))], wanted)
        items += [*reply.output, {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}]
        usages.append(reply.usage)
    check_reuse([u.input_tokens for u in usages], [u.input_tokens_details.cached_tokens for u in usages])


def test_three_turns_of_messages(chat_cluster, brief):
    client = chat_cluster.anthropic_client()
    messages, prompts, cached = [QUESTION], [], []
    for wanted in TURNS:
        choice = {"type": "tool", "name": wanted} if wanted else {"type": "any"}
        prompt = {"model": "any", "system": "Be quick.", "messages": messages, "tools": MESSAGE_TOOLS}
        prompt |= {"tool_choice": choice, "thinking": {"type": "adaptive"}}
        request = prompt | {"max_tokens": MAX_TOKENS, "extra_body": brief}
        if wanted == "clock":
            with client.messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = Message.model_validate(client.messages.create(**request).to_dict())
        calls = [block for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == "tool_use"
        check_calls([(call.name, call.input) for call in calls], wanted)
        cached.append(reply.usage.cache_read_input_tokens)
        prompts.append(client.messages.count_tokens(**prompt).input_tokens)
        assert prompts[-1] == reply.usage.input_tokens + cached[-1]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT} for call in calls]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    check_reuse(prompts, cached)


def test_each_api_parses_structured_output_into_the_clients_class(chat_cluster, brief):
    client, common = chat_cluster.client(), {"model": "any", "extra_body": brief}
    chat = client.chat.completions.parse(messages=[QUESTION], response_format=Verdict, max_tokens=MAX_TOKENS, **common)
    response = client.responses.parse(input=[QUESTION], text_format=Verdict, max_output_tokens=MAX_TOKENS, **common)
    messages = chat_cluster.anthropic_client().messages
    message = messages.parse(messages=[QUESTION], output_format=Verdict, max_tokens=MAX_TOKENS, **common)
    for parsed in chat.choices[0].message.parsed, response.output_parsed, message.parsed_output:
        assert isinstance(parsed, Verdict)


def test_every_event_fits_the_clients_types_and_the_apis_give_one_reply(chat_cluster, brief):
    client, common = chat_cluster.client(), {"model": "any", "extra_body": brief}
    chat = client.chat.completions.create(messages=[QUESTION], max_tokens=40, **common).choices[0].message
    wanted = (chat.reasoning_content or "", chat.content)

    def validated(stream, kind):
        adapter = pydantic.TypeAdapter(kind)
        return [adapter.validate_python(event.to_dict()) for event in stream]

    stream = client.responses.create(input=[QUESTION], max_output_tokens=40, top_logprobs=1, stream=True, **common)
    events = validated(stream, ResponseStreamEvent)
    kinds = "response.reasoning_text.delta", "response.output_text.delta"
    assert tuple("".join(event.delta for event in events if event.type == kind) for kind in kinds) == wanted

    stream = chat_cluster.anthropic_client().messages.create(messages=[QUESTION], max_tokens=40, stream=True, **common)
    deltas = [event.delta for event in validated(stream, RawMessageStreamEvent) if event.type == "content_block_delta"]
    assert tuple("".join(getattr(delta, key, "") for delta in deltas) for key in ("thinking", "text")) == wanted


def test_a_changing_billing_line_still_hits_the_cache(cluster):
    def ask(value):
        lines = [f"x-anthropic-billing-header: cc_version=2.1.37.0d9; cc_entrypoint=cli; cch={value};", "Obey. " * 50]
        system = [{"type": "text", "text": line} for line in lines]
        return cluster.anthropic_client().messages.create(model="any", system=system, messages=[QUESTION], max_tokens=1)

    first, second = ask("fa690").usage, ask("97bd6").usage
    assert first.cache_read_input_tokens == 0
    assert second.input_tokens <= 64 < second.cache_read_input_tokens


def test_no_tokens_warms_the_cache(cluster):
    request = {"model": "any", "system": "Keep warm. " * 20, "messages": [QUESTION]}
    messages = cluster.anthropic_client().messages
    assert messages.create(**request, max_tokens=0).content == []
    assert messages.create(**request, max_tokens=1).usage.input_tokens == 1


def test_anthropics_client_lists_the_model(cluster):
    models = cluster.anthropic_client().models
    (model,) = models.list()
    assert ModelInfo.model_validate(models.retrieve(model.id).to_dict()).max_input_tokens == 4096


def test_refusals_reach_each_client_as_its_own_error(cluster):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    with pytest.raises(anthropic.BadRequestError, match="image"):
        cluster.anthropic_client().messages.create(
            model="any", max_tokens=1, messages=[QUESTION | {"content": [image]}]
        )
    with pytest.raises(openai.BadRequestError) as refusal:
        cluster.client().responses.create(model="any", input="go on", previous_response_id="resp_1")
    assert refusal.value.param == "previous_response_id"
