apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "cordon.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "cordon.selector" . | nindent 6 }}
