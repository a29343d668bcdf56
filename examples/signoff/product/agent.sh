#!/bin/sh
# Stands in for a model. It writes what it did to report.txt.
set -eu
call() { curl -sS "$CORDON_URL/v1/$1" -d "$2"; }

box=$(call sandboxes '{}' | jq -er .id)
words=$(call "sandboxes/$box/execute" '{"name": "shell", "input": "echo a paper of five words | wc -w"}' | jq -er '.output | gsub("\\s"; "")')
echo "words: $words" >report.txt
echo "read: $(call actions '{"tool": "list_posts"}' | jq -r .status)" >>report.txt

post=$(jq -n --arg words "$words" --arg key "$(date +%s%N)" \
	'{tool: "propose_post", args: {title: "A paper", body: "It has \($words) words."}, idempotency_key: $key}')
echo "post: $(call actions "$post" | jq -r .status)" >>report.txt
