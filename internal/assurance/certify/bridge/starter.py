"""An adapter over objects in memory. Put calls to your own system in place of the dictionary,
and try it with: cordon certify adapter -- python3 THIS_FILE"""
import json
import sys

NAME, SYSTEMS = "my-adapter", ["ledger"]
tenants = {}


def schema(**more):
    return {"type": "object", "required": ["type", "system", "id", "after"], "properties": {
        "type": {"enum": ["SUBMIT", "PAY", "SEND", "UPDATE"]}, "system": {"enum": SYSTEMS}, "object_type": {"type": "string"},
        "id": {"type": "string"}, "after": {"type": "object"}, "amount": {"type": "integer"}, **more}}


def call(state, tool, args):
    wanted = args.get({"execute": "after", "rollback": "before"}[tool])
    if wanted is None:
        state.pop(args["id"], None)
    else:
        state[args["id"]] = wanted
    return {"id": args["id"]}


def handle(method, p):
    if method == "describe":
        return {"protocol": 1, "name": NAME, "tools": [
            {"name": "execute", "title": NAME, "description": "Give one object a new state.", "input": schema()},
            {"name": "rollback", "description": "Take an action back.", "input": schema(before={"type": ["object", "null"]})}]}
    if method == "tenant.has":
        return p["tenant"] in tenants
    if method == "state":  # Cordon judges each write by this, so read the system itself
        return tenants[p["tenant"]]
    if method == "call":
        return call(tenants[p["tenant"]], p["tool"], p["args"])
    if method in ("tenant.create", "tenant.reset"):
        tenants[p["tenant"]] = p["seed"]
    elif method == "tenant.delete":
        tenants.pop(p["tenant"], None)
    else:
        raise KeyError(method)


for request in map(json.loads, sys.stdin):
    if "id" in request:
        try:
            reply = {"result": handle(request["method"], request["params"])}
        except KeyError as missing:  # any code but -32603 says that nothing was changed
            reply = {"error": {"code": 1, "message": f"no such thing: {missing}"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
