apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cordon.metadata" . | nindent 2 }}
data:
  {{- include "cordon.contracts" . | trim | nindent 2 }}
