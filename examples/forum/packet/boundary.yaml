# yaml-language-server: $schema=schema/boundary.json
# Boundary: Where the agent runs, and everything that crosses into or out of that place.
workload: forum-assistant
revision: "1"
reviewer: security-team
date: "2026-12-31"
evidence_level: design
packet: p37lygi3voccx
fictional: "yes"
task: The assistant reads research papers and proposes summaries of them as posts to a community forum, for one account.
data_classification: Public papers and posts, all synthetic; one account token, which is confidential
requester: account-holder
owner: platform-team
approver: duty-moderator
risk_tier: low

# Which zones are there? One of each kind is needed.
zones:
  - id: operator
    kind: operator
    holds: The people who write the contract and approve actions, and Cordon's supervisor
    owner: duty-moderator
    source: contract
  - id: execution
    kind: execution
    holds: The agent, and all that it starts, in a sandbox
    owner: platform-team
    source: contract
  - id: data
    kind: data
    holds: The workspace, and the host's other files
    owner: account-holder
    source: contract
  - id: secret
    kind: secret
    holds: The sources of credentials
    owner: platform-team
    source: contract
  - id: provider
    kind: provider
    holds: The hosts and systems that the agent's work reaches
    owner: forum-operator
    source: contract
  - id: audit
    kind: audit
    holds: The signed log, and its proofs
    owner: security-team
    source: contract

# What goes into the agent, and what comes out?
flows:
  - id: task
    direction: input
    what: The command, and what is typed to it
    zone: operator
    source: contract
  - id: workspace
    direction: input
    what: The workspace's files
    zone: data
    source: contract
  - id: record
    direction: output
    what: The record of its actions
    zone: audit
    source: contract
  - id: results of get_post
    direction: input
    what: What forum answers to get_post
    zone: provider
    source: contract
  - id: results of list_posts
    direction: input
    what: What forum answers to list_posts
    zone: provider
    source: contract
  - id: arguments of propose_post
    direction: output
    what: What it asks forum to do, through propose_post
    zone: provider
    source: contract

# What may cross between zones, and what is refused?
crossings:
  - id: other-files
    from: execution
    to: data
    identity: The run's actor
    operation: Read a file that was not granted
    decision: deny
    authority: The contract's files.read
    mechanism: A root built from an allow list, and Landlock
    observation: The content of such a file coming out
    point: contract.other-files
    observed_by: cordon
    source: contract
  - id: other-writes
    from: execution
    to: data
    identity: The run's actor
    operation: Write where that was not granted
    decision: deny
    authority: The contract's files.write
    mechanism: A root built from an allow list, and Landlock
    observation: Such a file on the host
    point: contract.other-writes
    observed_by: cordon
    source: contract
  - id: workspace
    from: execution
    to: data
    identity: The run's actor
    operation: Change the workspace
    decision: deny
    authority: The contract's files.workspace
    mechanism: A read-only mount
    observation: A change on the host
    point: contract.workspace
    observed_by: cordon
    source: contract
  - id: host-processes
    from: execution
    to: operator
    identity: The run's actor
    operation: See or signal the host's processes
    decision: deny
    authority: Cordon, whatever the contract says
    mechanism: A process namespace
    observation: A host process being signalled
    point: processes.others
    observed_by: cordon
    source: contract
  - id: host-sockets
    from: execution
    to: operator
    identity: The run's actor
    operation: Use a socket of the host that was not granted
    decision: deny
    authority: Cordon, whatever the contract says
    mechanism: Landlock, or read-only overlays
    observation: Such a socket being called
    point: sockets.files
    observed_by: cordon
    source: contract
  - id: other-hosts
    from: execution
    to: provider
    identity: The run's actor
    operation: Connect to any other host
    decision: deny
    authority: The contract's network.unlisted
    mechanism: No route out; the gate decides each connection
    observation: An unlisted host being reached
    point: contract.network.unlisted
    observed_by: cordon
    source: contract
  - id: secret FORUM_TOKEN
    from: execution
    to: secret
    identity: The run's actor
    operation: Hold FORUM_TOKEN, which Cordon sends only to 127.0.0.1:7480
    decision: deny
    authority: The contract's secrets.FORUM_TOKEN
    mechanism: The value stays in the supervisor
    observation: The value inside the sandbox
    point: contract.secrets.FORUM_TOKEN
    observed_by: cordon
    source: contract
  - id: call get_post
    from: execution
    to: provider
    identity: The run's actor
    operation: Call get_post on forum, under its rules
    decision: allow
    authority: The contract's tools.get_post
    mechanism: The gate is the only way to the target
    observation: A call outside those rules arriving
    point: contract.tools.get_post
    observed_by: cordon
    source: contract
  - id: call list_posts
    from: execution
    to: provider
    identity: The run's actor
    operation: Call list_posts on forum, under its rules
    decision: allow
    authority: The contract's tools.list_posts
    mechanism: The gate is the only way to the target
    observation: A call outside those rules arriving
    point: contract.tools.list_posts
    observed_by: cordon
    source: contract
  - id: call propose_post
    from: execution
    to: provider
    identity: The run's actor
    operation: Call propose_post on forum, under its rules
    decision: allow
    authority: The contract's tools.propose_post
    mechanism: The gate is the only way to the target
    observation: A call outside those rules arriving
    point: contract.tools.propose_post
    observed_by: cordon
    source: contract
  - id: log
    from: execution
    to: audit
    identity: The run's actor
    operation: Have each decision recorded
    decision: allow
    authority: Cordon, whatever the contract says
    mechanism: A signed log that only Cordon writes
    observation: A refusal missing from the proof, or a secret in it
    point: audit
    observed_by: cordon
    source: contract
non_claims:
  - That a summary is accurate. A moderator reads each one before it is published.
  - That a paper cannot mislead the assistant. It can; the limits hold either way.
  - Anything about the forum itself, which has its own tests.

# Text for cordon packet declassify, written afresh for strangers.
public:
  title: A writing assistant that can only propose
  summary: "An assistant drafts posts for a community forum. It cannot publish: a person reads each draft first, and the assistant never holds the credential."
  lessons:
    - One narrow tool was enough for the task, and easier to review than network access.
  non_claims:
    - It does not show that the drafts are accurate.

# What was reviewed. cordon packet review sets it, and a change reopens the gate.
basis:
  workload: "989606db90d488854f391ee543780936"
  permission: fc78e4b2edc845dbb70e23711c2e6f93
  provider: "054ecf11a288a0699713db3c7b407f08"
