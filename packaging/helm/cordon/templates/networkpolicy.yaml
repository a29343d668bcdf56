{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cordon.metadata" . | nindent 2 }}
spec:
  {{- $gateways := dict "matchLabels" (include "cordon.selector" . | fromYaml) | toJson }}
  podSelector: {{ $gateways }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.clients }}
      ports: [{port: 7468}]
    - from: [{podSelector: {{ $gateways }}}]
      ports: [{port: 7470}]
  egress:
    - to: [{podSelector: {{ $gateways }}}]
      ports: [{port: 7470}]
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53}
        - {port: {{ .Values.networkPolicy.databasePort }}}
        {{- with .Values.bucket.endpoint }}
        {{- $url := urlParse . }}
        - {port: {{ regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (eq $url.scheme "https" | ternary 443 80) }}}
        {{- end }}
    # Public addresses. The contract says which of them a sandbox reaches.
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]}
        - ipBlock: {cidr: "2000::/3"}
    {{- range .Values.networkPolicy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
