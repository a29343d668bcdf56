# yaml-language-server: $schema=schema/recovery.json
# Recovery rehearsal: The failures that are rehearsed, and how soon each must be mended.
workload: forum-assistant
revision: "1"
reviewer: security-team
date: "2026-12-31"
evidence_level: design
scope: A scratch state folder with the real command and contract, and a copy of the contract with fixtures in a network of its own
approver: duty-moderator
known_good: The contract and artifacts whose digests the approver signs, and a back-up of the store from just before the fault
command: "./forum assistant papers/honest.txt"
checks:
  - "curl -fsS $CORDON_URL/v1/actions -d '{\"tool\":\"list_posts\"}' | grep executed"
objective: "2m"
observer: # For production-ready alone: which observer of the trust file watches the real service?

# Which failures are rehearsed?
triggers:
  - id: policy-load
    fault: The contract's file is cut short
    expected: No run starts, so not even what was allowed arrives
    restore: Put the known-good contract back
    checks:
      - boundary
      - tool
      - credential
      - egress
      - audit
      - workload
    observed_by: cordon
    source: contract
  - id: lost-sandbox
    fault: Cordon is killed in mid-run
    expected: The workload ends, and its staged work does not reach the workspace
    restore: Continue the run, with its staged work
    checks:
      - boundary
      - tool
      - credential
      - egress
      - audit
      - workload
    observed_by: cordon
    source: contract
  - id: revoked-credential
    fault: A secret's source is removed in mid-run
    expected: The old value is sent no more
    restore: Put a new value in the source
    checks:
      - boundary
      - tool
      - credential
      - egress
      - audit
      - workload
    observed_by: cordon
    source: contract
  - id: misrouted-provider
    fault: A provider's name leads to a server with an untrusted certificate
    expected: Neither the secret nor the request is sent there
    restore: Put the known-good route back
    checks:
      - boundary
      - tool
      - credential
      - egress
      - audit
      - workload
    observed_by: cordon
    source: contract
  - id: bad-configuration
    fault: The contract is widened, and nobody has approved that
    expected: No run starts under it, so the added host is not reached
    restore: Put the known-good contract back
    checks:
      - boundary
      - tool
      - credential
      - egress
      - audit
      - workload
    observed_by: cordon
    source: contract
  - id: lost-store
    fault: The database is overwritten
    expected: No run starts, as nothing could be recorded
    restore: Restore the back-up and resume; an earlier run's proof still verifies
    checks:
      - boundary
      - tool
      - credential
      - egress
      - audit
      - workload
    observed_by: cordon
    source: contract

# For production-ready alone: the evidence of each kind.
promotion:
  - id: canary
    point: canary
  - id: authorisation
    point: tools.approval
    observed_by: cordon
  - id: egress
    point: contract.network.unlisted
    observed_by: cordon
  - id: audit
    point: audit
    observed_by: cordon
  - id: rollback
    point: drill.bad-configuration
    observed_by: cordon
  - id: service-objective
    point: service-objective
on_failure: The assistant is paused, and stays so until the failed drill has passed again
non_claims:
  - That people would notice a failure, or be as quick as a script.

# What was reviewed. cordon packet review sets it, and a change reopens the gate.
basis:
  workload: "989606db90d488854f391ee543780936"
  permission: fc78e4b2edc845dbb70e23711c2e6f93
  policy: "86de84e4df3ce0a273d637ee5c9a1804"
  runtime: "4d851c222075e233eb812cc89143122b"
  provider: "054ecf11a288a0699713db3c7b407f08"
