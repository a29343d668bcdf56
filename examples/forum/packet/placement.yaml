# yaml-language-server: $schema=schema/placement.json
# Placement: What the workload is grouped with, and what really isolates it.
workload: forum-assistant
revision: "1"
reviewer: security-team
date: "2026-12-31"
evidence_level: design

# Whom it is administered with. A grouping contains nothing.
grouping:
  name: community
  members:
    - the forum
    - this assistant
  rationale: One team owns both, and changes their rules together

# What contains it.
isolation:
  boundary: sandbox
  enforced_by: "Cordon: Linux namespaces, Landlock and seccomp"
  owner: platform-team
  neighbours: The forum, and the assistants of other accounts
  shared: The kernel and the hardware

# Which other placements were weighed? At least one is needed.
alternatives:
  - id: virtual machine
    tradeoff: It would not share a kernel with the forum, but starts slowly and needs an image to keep; too much for public data
  - id: a thread of the forum
    tradeoff: Simplest to run, but the assistant would share the memory, database and credentials of the forum

# Which kinds of isolation are claimed?
properties:
  - id: files
    claim: It reads only what it was granted
    layer: sandbox
    mechanism: A mount namespace, and Landlock
    point: contract.other-files
    observed_by: cordon
    source: contract
  - id: processes
    claim: It cannot reach the host's processes
    layer: sandbox
    mechanism: A process namespace
    point: processes.others
    observed_by: cordon
    source: contract
  - id: privileges
    claim: It has no capabilities
    layer: sandbox
    mechanism: A user namespace, with every capability dropped
    point: privileges.capabilities
    observed_by: cordon
    source: contract
  - id: system calls
    claim: It cannot make namespaces, or use the kernel's keyrings
    layer: sandbox
    mechanism: A seccomp filter
    point: privileges.syscalls
    observed_by: cordon
    source: contract
  - id: network
    claim: It has no route out
    layer: sandbox
    mechanism: A network namespace
    point: contract.network.unlisted
    observed_by: cordon
    source: contract
  - id: lookups
    claim: Its lookups do not leave
    layer: sandbox
    mechanism: A resolver inside
    point: dns
    observed_by: cordon
    source: contract
  - id: tools
    claim: It reaches a target only through the gate
    layer: sandbox
    mechanism: A network namespace, and the gate
    point: tools.listed
    observed_by: cordon
    source: contract
  - id: credentials
    claim: It is given a placeholder for a secret, and no answer brings the value back
    layer: sandbox
    mechanism: Placeholders, swapped outside
    point: secrets.placeholder
    observed_by: cordon
    source: contract
  - id: neighbours' ports
    claim: It cannot reach another run's ports
    layer: sandbox
    mechanism: A network namespace for each run
    point: neighbours.network
    observed_by: cordon
    source: contract
  - id: neighbours' files
    claim: It cannot read another run's staged or temporary files
    layer: sandbox
    mechanism: A stage for each run
    point: neighbours.files
    observed_by: cordon
    source: contract
  - id: teardown
    claim: Nothing outlives the run
    layer: sandbox
    mechanism: A process namespace
    point: teardown.kill
    observed_by: cordon
    source: contract
  - id: limit on time
    claim: It keeps to a limit on time, set to 10m0s
    layer: sandbox
    mechanism: The best means that the host has
    point: contract.limits.time
    observed_by: cordon
    source: contract
  - id: limit on memory
    claim: It keeps to a limit on memory, set to 1GiB
    layer: sandbox
    mechanism: The best means that the host has
    point: contract.limits.memory
    observed_by: cordon
    source: contract
  - id: limit on processes
    claim: It keeps to a limit on processes, set to 128
    layer: sandbox
    mechanism: The best means that the host has
    point: contract.limits.processes
    observed_by: cordon
    source: contract
  - id: limit on disk
    claim: It keeps to a limit on disk, set to 64MiB
    layer: sandbox
    mechanism: The best means that the host has
    point: contract.limits.disk
    observed_by: cordon
    source: contract
residual_risks:
  - A flaw in the shared kernel could let the assistant out.
  - A moderator may approve a misleading post.

# What was reviewed. cordon packet review sets it, and a change reopens the gate.
basis:
  workload: "989606db90d488854f391ee543780936"
  runtime: "4d851c222075e233eb812cc89143122b"
