"""Turns `go test -json` into go test's own lines and a count. A skip is a failure."""

import collections
import json
import sys

output = collections.defaultdict(list)
passed, failed = 0, []

for line in sys.stdin:
    try:
        event = json.loads(line)
        action = event["Action"]
    except (ValueError, KeyError, TypeError):
        print(line, end="", flush=True)
        continue
    package, test, text = event.get("Package"), event.get("Test"), event.get("Output", "")
    if not test:
        if text != "PASS\n":
            print(text, end="", flush=True)
        if action == "fail":
            for key in [key for key in output if key[0] == package]:  # cut off by a panic or the time limit
                print("".join(output.pop(key)), end="")
                failed.append(f"UNFINISHED {package} {key[1]}")
            if not any(entry.split()[1] == package for entry in failed):
                failed.append(f"FAILED {package}")
    elif action == "output":
        output[package, test].append(text)
    elif action == "pass":
        passed += 1
        output.pop((package, test), None)
    elif action in ("fail", "skip"):
        print("".join(output.pop((package, test), [])), end="", flush=True)
        failed.append(f"{'SKIPPED' if action == 'skip' else 'FAILED'} {package} {test}")

print("", *failed, f"{passed} passed, {len(failed)} failed", sep="\n")
sys.exit(1 if failed or not passed else 0)
