"""A small agent loop: a model's tool calls run in a Cordon sandbox.

    cordon serve -c ../agent/cordon.yaml &
    export CORDON_URL=http://127.0.0.1:7468 CORDON_TOKEN=$(cordon grant --actor ann)
    MODEL_URL=http://127.0.0.1:8080/v1 MODEL=name python3 agent.py "Fix the tests"

The model speaks the Chat Completions protocol. $MODEL_KEY, if set, is its key.
"""

import json
import os
import sys
import urllib.request

import cordon

MAX_TURNS = 50


def ask(history, tools):
    body = {"model": os.environ.get("MODEL", ""), "messages": history, "tools": tools}
    request = urllib.request.Request(
        os.environ["MODEL_URL"] + "/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    if key := os.environ.get("MODEL_KEY"):
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def work(box, task):
    """Runs the model's calls until it makes none, and returns its last words."""
    tools = [
        {"type": "function", "function": {"name": t["name"], "description": t["description"], "parameters": t["input"]}}
        for t in box.tools()
    ]
    history = [{"role": "user", "content": task}]
    for _ in range(MAX_TURNS):
        reply = ask(history, tools)
        if not reply.get("tool_calls"):
            return reply["content"]
        history.append(reply)
        for call in reply["tool_calls"]:
            output = box.execute(call["function"]["name"], call["function"]["arguments"])
            history.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    sys.exit(f"agent: the model had not finished after {MAX_TURNS} turns")


def main(task):
    box = cordon.Client(os.environ["CORDON_URL"], os.environ["CORDON_TOKEN"]).provision()
    try:
        print(repr(work(box, task)), file=sys.stderr)  # quoted, as a model's text could drive the terminal
        diff = box.diff()
    finally:
        closed = box.close()
    print(diff["patch"], end="")
    if diff["changes"]:
        print("to keep the changes: cordon apply", closed["run"], file=sys.stderr)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
