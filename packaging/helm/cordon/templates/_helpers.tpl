{{- define "cordon.name" -}}
{{ contains "cordon" .Release.Name | ternary .Release.Name (printf "%s-cordon" .Release.Name) }}
{{- end }}

{{- define "cordon.selector" -}}
app.kubernetes.io/name: cordon
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cordon.metadata" -}}
name: {{ include "cordon.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "cordon.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
  helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* The contracts' files, by name. Each contract is served through a file that extends it with the chart's isolation. */}}
{{- define "cordon.contracts" -}}
{{- $contracts := dict "served" .Values.contract }}
{{- range $name, $text := .Values.templates }}
{{- $_ := set $contracts (printf "template-%s" $name) $text }}
{{- end }}
{{- range $name, $text := $contracts }}
given-{{ $name }}.yaml: {{ toJson $text }}
{{ $name }}.yaml: |
  version: 1
  extends: [given-{{ $name }}.yaml]
  isolation: {{ $.Values.isolation }}
{{- end }}
{{- end }}

{{/* What the gateway's container and the check before it have in common. */}}
{{- define "cordon.container" -}}
image: {{ .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
  {{- if eq .Values.isolation "landlock" }}
  seccompProfile: {type: RuntimeDefault}
  {{- else }}
  # A sandbox mounts a /proc of its own, which the kernel refuses where parts of the pod's are masked.
  procMount: Unmasked
  # The runtimes' default profiles refuse namespaces and mounts.
  appArmorProfile: {type: Unconfined}
  {{- with .Values.seccompProfile }}
  seccompProfile: {type: Localhost, localhostProfile: {{ quote . }}}
  {{- else }}
  seccompProfile: {type: Unconfined}
  {{- end }}
  {{- end }}
{{- end }}
