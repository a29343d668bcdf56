# yaml-language-server: $schema=schema/capability.json
# Capability contract: Each tool that the agent may use, why, and what becomes of any other.
workload: forum-assistant
revision: "1"
reviewer: security-team
date: "2026-12-31"
evidence_level: design
approval_path: The duty moderator reads the exact title and text, in the console or with cordon approvals, within an hour
egress: nowhere, except through its tools
credential_custody: Cordon holds each value outside the sandbox, and adds it only on the way to the hosts that it is bound to

# Which tools may it call?
tools:
  - id: get_post
    effect: read
    schema: the contract's input schema for get_post
    scope: "GET /api/posts/{id} on forum (sandbox)"
    approval: never
    justification: The assistant reads what it answers or cites
    point: contract.tools.get_post
    observed_by: cordon
    source: contract
  - id: list_posts
    effect: read
    schema: the contract's input schema for list_posts
    scope: GET /api/posts on forum (sandbox)
    approval: never
    justification: The assistant checks that a paper has not been posted already
    point: contract.tools.list_posts
    observed_by: cordon
    source: contract
  - id: propose_post
    effect: write
    schema: the contract's input schema for propose_post
    scope: POST /api/posts on forum (sandbox)
    approval: always
    justification: A post is public and carries the account holder's name, so a person reads it first
    point: contract.tools.propose_post
    observed_by: cordon
    source: contract

# What becomes of other calls? The rows denied, unknown, arguments and destinations are needed.
refusals:
  - id: denied
    case: A hidden tool, or a sandbox tool that is not listed, is asked for
    expected: It is not listed, and is refused
    point: contract.refusals.denied
    observed_by: cordon
    source: contract
  - id: unknown
    case: A tool that the contract does not name is called
    expected: UNKNOWN_TOOL
    point: contract.refusals.unknown
    observed_by: cordon
    source: contract
  - id: arguments
    case: A call breaks its tool's schema
    expected: INVALID_ARGUMENTS
    point: contract.refusals.arguments
    observed_by: cordon
    source: contract
  - id: destinations
    case: A host that is not listed is dialled
    expected: NETWORK_DENIED
    point: contract.network.unlisted
    observed_by: cordon
    source: contract
  - id: budgets.actions.per_run
    case: A call would go over budgets.actions.per_run, which is 50
    expected: That budget's code
    point: contract.budgets.actions.per_run
    observed_by: cordon
    source: contract
  - id: budgets.posts.per_day
    case: A call would go over budgets.posts.per_day, which is 10
    expected: That budget's code
    point: contract.budgets.posts.per_day
    observed_by: cordon
    source: contract
  - id: budgets.posts.per_run
    case: A call would go over budgets.posts.per_run, which is 3
    expected: That budget's code
    point: contract.budgets.posts.per_run
    observed_by: cordon
    source: contract

# The record of each decision.
audit:
  event: Actor, contract digest, action, resource, decision and outcome; digests in place of arguments and results
  point: audit
  observed_by: cordon

# What was reviewed. cordon packet review sets it, and a change reopens the gate.
basis:
  workload: "989606db90d488854f391ee543780936"
  permission: fc78e4b2edc845dbb70e23711c2e6f93
  policy: "86de84e4df3ce0a273d637ee5c9a1804"
  provider: "054ecf11a288a0699713db3c7b407f08"
