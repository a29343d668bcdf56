//go:build linux

package e2e

import (
	"os"
	"testing"

	"github.com/cordon-run/cordon/internal/sandbox/landlock"
)

// These tests run TypeScript against cordon serve with E2B's own SDK, which scripts/install-e2b puts in the folder that
// CORDON_TEST_E2B names. The server and the SDK share a network namespace, which has only loopback.

const e2bContract = `version: 1
sandbox_tools: [shell]
network:
  allow: ["one.example.test:9000", "two.example.test:9000"]
  resolve: {one.example.test: 127.0.0.1, two.example.test: 127.0.0.1, three.example.test: 127.0.0.1}
`

// e2bScript starts the server, and runs its arguments with the SDK's variables.
const e2bScript = await + `cordon serve -c ../served.yaml --template system=../system.yaml 2>../serve.log & server=$!
trap 'kill $server; wait $server; cat ../serve.log >&2' EXIT
export E2B_API_URL=http://127.0.0.1:7468 E2B_SANDBOX_URL=http://127.0.0.1:7468
await curl -fs $E2B_API_URL/healthz
key() { cordon grant --actor "$1"; }
E2B_API_KEY=$(key ann) SAME_ACTOR_KEY=$(key ann) OTHER_ACTOR_KEY=$(key bob) "$@"`

// runE2B runs the tests in a folder of the checkout whose names match, and wants the named one among those that passed.
func runE2B(t *testing.T, folder, contract, names, passed string) {
	installed := os.Getenv("CORDON_TEST_E2B")
	if installed == "" {
		t.Skip("needs E2B's SDK: run scripts/install-e2b, and name its folder in CORDON_TEST_E2B")
	}
	u := newUser(t)
	u.need("unshare", "setpriv", "ip", "curl", "git", "python3")
	must(t, os.CopyFS(u.top+"/ts", os.DirFS(folder)))
	must(t, os.Symlink(installed+"/node_modules", u.top+"/node_modules"))
	u.write(u.top+"/package.json", `{"type": "module"}`)
	u.write("../served.yaml", contract)
	u.imageArchive(imagePrograms, nil, imageLink("bin", "usr/bin"))
	u.write("../system.yaml", "version: 1\nsandbox_tools: [shell]\nuser: root\nimage: docker-archive:"+u.home+"/image.tar\n")
	u.enter = ownNetwork
	u.finish(u.command("sh", "-ec", e2bScript, "sh", installed+"/node/bin/node", "--no-warnings", "--test", "--experimental-test-isolation=none",
		"--test-reporter=spec", "--test-timeout=60000", "--test-name-pattern="+names, u.top+"/ts/*.test.ts")).exits(0).says("✔ " + passed)
}

func TestE2BSDK(t *testing.T) {
	runE2B(t, "testdata/e2b", e2bContract+"isolation: namespaces\n", ".", "the network can be narrowed")
}

func TestE2BSDKOnLandlock(t *testing.T) {
	if err := landlock.Check(); err != nil {
		t.Skip(err)
	}
	runE2B(t, "testdata/e2b", e2bContract+"isolation: landlock\n", "^everywhere", "everywhere: forks")
}

func TestE2BSDKOnGVisor(t *testing.T) {
	long(t)
	newUser(t).need("runsc")
	runE2B(t, "testdata/e2b", e2bContract+onGVisor, "^everywhere", "everywhere: forks")
}

func TestE2BExampleAgent(t *testing.T) {
	contract, err := os.ReadFile("../examples/e2b/cordon.yaml")
	must(t, err)
	runE2B(t, "../examples/e2b", string(contract), ".", "the agent adds up the orders")
}
