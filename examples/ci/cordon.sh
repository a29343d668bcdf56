#!/usr/bin/env bash
# Runs a command on the checkout in the current folder, under the contract of
# the commit BASE, and writes the patch and the proof to the new folder OUT.
#
# Take this script from BASE too, since the change may have edited it:
#   git show "$BASE:.github/cordon.sh" >"$TMP/cordon.sh"
set -euo pipefail

die() { echo "cordon.sh: $1" >&2; exit 125; }

(($# >= 3)) || die "usage: cordon.sh BASE OUT COMMAND..."
base=$(git rev-parse --verify --quiet --end-of-options "$1^{commit}") || die "the base commit $1 has not been fetched"
out=$2
shift 2
workspace=$(realpath "$(git rev-parse --show-toplevel)")
contract=${CORDON_CONTRACT:-cordon.yaml}

[[ -s ${CORDON_KEY_FILE:-} ]] || die "CORDON_KEY_FILE must name the host key; make one with: cordon key generate FILE"
for path in "$(realpath "$CORDON_KEY_FILE")" "$(realpath "$(dirname "$CORDON_KEY_FILE")")"; do
	[[ $path/ != "$workspace"/* ]] || die "CORDON_KEY_FILE must be outside the workspace"
done

# The whole base tree, so that what the contract extends and runs comes from there too.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/base"
GIT_INDEX_FILE=$scratch/index git --git-dir="$(git rev-parse --absolute-git-dir)" -C "$scratch/base" --work-tree=. read-tree --reset -u "$base"
[[ -f $scratch/base/$contract ]] || die "the base commit has no $contract"

cordon run --workspace "$workspace" -c "$scratch/base/$contract" --label "base=$base" --out "$out" -- "$@"
