#!/usr/bin/env python3
"""Writes references/NAME.json: the greedy tokens that transformers gives in float32 for a few chats.

It needs torch and transformers, which the tests do not.
"""

import json
import sys
from pathlib import Path

import torch
import transformers

# Each model, and the messages that begin a chat without a system message. Granite's default one has today's date.
MODELS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", []),
    "granite": ("ibm-granite/granite-3.1-1b-a400m-instruct", [{"role": "system", "content": "You are helpful."}]),
}
MAX_TOKENS = 48


def user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


CHATS = [
    [user("What is the capital of France?")],
    [user("Write a Python function that reverses a string.")],
    [{"role": "system", "content": "You answer in one short sentence."}, user("Why is the sky blue?")],
    [user("My name is Ada."), {"role": "assistant", "content": "Hello, Ada!"}, user("What is my name?")],
    [user("Translate into English: «Où est la gare ?» 🚉")],
    # Longer than two pages of the cache.
    [user("Which of these numbers is the largest? " + ", ".join(str(n * 37 % 101) for n in range(40)))],
]


def write_reference(name: str) -> None:
    repository, opening = MODELS[name]
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    cases = []
    for chat in CHATS:
        messages = chat if chat[0]["role"] == "system" else opening + chat
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        prompt = inputs["input_ids"][0].tolist()
        output = model.generate(
            **inputs, do_sample=False, max_new_tokens=MAX_TOKENS, return_dict_in_generate=True, output_logits=True
        )
        tokens = output.sequences[0, len(prompt) :].tolist()
        logprobs = torch.cat(output.logits).log_softmax(dim=-1).max(dim=-1).values.tolist()
        cases.append(
            {
                "messages": messages,
                "prompt_ids": prompt,
                "token_ids": tokens,
                "logprobs": [round(logprob, 5) for logprob in logprobs],
                "text": tokenizer.decode(tokens, skip_special_tokens=True),
            }
        )
    versions = {"torch": torch.__version__, "transformers": transformers.__version__}
    head = json.dumps({"version": 1, "model": repository, "made_with": versions, "max_tokens": MAX_TOKENS})
    lines = ",\n".join(json.dumps(case) for case in cases)
    (Path(__file__).parent / f"references/{name}.json").write_text(f'{head[:-1]}, "cases": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        write_reference(name)
