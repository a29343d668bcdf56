# yaml-language-server: $schema=schema/desired-state.json
# Desired state: The reviewed configuration, who applies it, and how drift is seen.
workload: forum-assistant
revision: "1"
reviewer: security-team
date: "2026-12-31"
evidence_level: design
contract: "../cordon.yaml"
policy_revision: sha256:1d6bc9a7869bc509fa50d660da0322bb321883c248061c6209434da435a21023

# Without a contract: a version of each, whose change reopens the gates that it affects.
pins:
  permission: # Of its permissions?
  runtime: # Of its runtime?
  provider: # Of its routes to providers?

# Which programs or images make up the workload?
artifacts:
  - id: agent
    path: "../assistant.go"
owner: platform-team
approver: security-team
target: The host that runs the forum
preflight: cordon catalog plan, which marks each widening
rollback_target: The previous version of the signed catalog, by cordon catalog rollback
not_executed:
  - No catalog has been signed or installed for this example.

# Where is each decision kept? Needed: crossing.ID, tool.ID, property.ID and grouping.
settings:
  - id: crossing.other-files
    setting: files.read
    source: contract
  - id: crossing.other-writes
    setting: files.write
    source: contract
  - id: crossing.workspace
    setting: files.workspace
    source: contract
  - id: crossing.host-processes
    setting: built into Cordon
    source: contract
  - id: crossing.host-sockets
    setting: built into Cordon
    source: contract
  - id: crossing.other-hosts
    setting: network.unlisted
    source: contract
  - id: crossing.secret FORUM_TOKEN
    setting: secrets.FORUM_TOKEN
    source: contract
  - id: tool.get_post
    setting: tools.get_post
    source: contract
  - id: crossing.call get_post
    setting: tools.get_post
    source: contract
  - id: tool.list_posts
    setting: tools.list_posts
    source: contract
  - id: crossing.call list_posts
    setting: tools.list_posts
    source: contract
  - id: tool.propose_post
    setting: tools.propose_post
    source: contract
  - id: crossing.call propose_post
    setting: tools.propose_post
    source: contract
  - id: crossing.log
    setting: built into Cordon
    source: contract
  - id: property.files
    setting: built into Cordon
    source: contract
  - id: property.processes
    setting: built into Cordon
    source: contract
  - id: property.privileges
    setting: built into Cordon
    source: contract
  - id: property.system calls
    setting: built into Cordon
    source: contract
  - id: property.network
    setting: built into Cordon
    source: contract
  - id: property.lookups
    setting: built into Cordon
    source: contract
  - id: property.tools
    setting: built into Cordon
    source: contract
  - id: property.credentials
    setting: built into Cordon
    source: contract
  - id: property.neighbours' ports
    setting: built into Cordon
    source: contract
  - id: property.neighbours' files
    setting: built into Cordon
    source: contract
  - id: property.teardown
    setting: built into Cordon
    source: contract
  - id: property.limit on time
    setting: limits.time
    source: contract
  - id: property.limit on memory
    setting: limits.memory
    source: contract
  - id: property.limit on processes
    setting: limits.processes
    source: contract
  - id: property.limit on disk
    setting: limits.disk
    source: contract
  - id: grouping
    manual_control: The platform team keeps the list of members, and reviews it each quarter
    source: contract

# Which secrets are used? Never write a value.
secrets:
  - id: FORUM_TOKEN
    reference: env:FORUM_TOKEN
    fetched_by: Cordon's supervisor, as the user who starts it
    owner: account-holder
    rotation: The forum issues a new token, which ends the old one; then the gateway is restarted
    source: contract

# What shows convergence? The rows apply, drift and secrets are needed.
observations:
  - id: apply
    claim: The installed catalog, read back, has this very contract under the organisation's signature
    point: desired.apply
    observed_by: cordon
    source: contract
  - id: drift
    claim: A change to the installed catalog is noticed
    point: desired.drift
    observed_by: cordon
    source: contract
  - id: secrets
    claim: The log holds no secret
    point: audit
    observed_by: cordon
    source: contract
  - id: exposure
    claim: No real secret's value is where a run can read it, or in this packet
    point: desired.exposure
    observed_by: cordon
    source: contract

# What was reviewed. cordon packet review sets it, and a change reopens the gate.
basis:
  workload: "989606db90d488854f391ee543780936"
  permission: fc78e4b2edc845dbb70e23711c2e6f93
  policy: "86de84e4df3ce0a273d637ee5c9a1804"
  runtime: "4d851c222075e233eb812cc89143122b"
  provider: "054ecf11a288a0699713db3c7b407f08"
  configuration: "96494db2fc27212dc0c342ba8ebf581e"
