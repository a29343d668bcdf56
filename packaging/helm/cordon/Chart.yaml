apiVersion: v2
name: cordon
description: Cordon's gateways, which serve sandboxes and tools to AI agents
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
