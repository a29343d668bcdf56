apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cordon.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- else }}
  {{- /* An upgrade that dropped the field would leave one pod until the autoscaler noticed. */}}
  {{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "cordon.name" .) }}
  replicas: {{ .spec.replicas }}
  {{- end }}
  {{- end }}
  strategy:
    # A new pod is ready before an old one leaves, so that there is room for its sandboxes.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "cordon.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "cordon.selector" . | nindent 8 }}
      annotations:
        checksum/contracts: {{ include "cordon.contracts" . | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: gateway
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service named cordon would otherwise fill the pod with variables that start with CORDON_.
      enableServiceLinks: false
      {{- if ne .Values.isolation "landlock" }}
      hostUsers: false
      {{- end }}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532}
      terminationGracePeriodSeconds: {{ .Values.shutdown.graceSeconds }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "cordon.selector" . | nindent 14 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      initContainers:
        # On a node that cannot confine a sandbox, the pod never takes a request, and this container's log says why.
        - name: doctor
          {{- include "cordon.container" . | nindent 10 }}
          args: [doctor, --isolation={{ .Values.isolation }}]
          env:
            - {name: CORDON_HOME, value: /var/lib/cordon/doctor}
          volumeMounts:
            - {name: disk, mountPath: /var/lib/cordon}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: gateway
          {{- include "cordon.container" . | nindent 10 }}
          args:
            - serve
            - --contract=/run/cordon/contracts/served.yaml
            - --listen=:7468
            - --insecure-http
            - --peer=[$(POD_IP)]:7470
            - --log-format=json
            - --drain={{ .Values.shutdown.drain }}
            - --max-sandboxes={{ int .Values.sandboxes.perGateway }}
            - --checkpoint-every={{ .Values.sandboxes.checkpointEvery }}
            {{- range $name, $_ := .Values.templates }}
            - --template={{ $name }}=/run/cordon/contracts/template-{{ $name }}.yaml
            {{- end }}
            {{- with .Values.sandboxes.domain }}
            - {{ print "--sandbox-domain=" . | quote }}
            {{- end }}
            {{- range .Values.sandboxes.quotas }}
            - {{ print "--quota=" . | quote }}
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: CORDON_HOME, value: /var/lib/cordon/state}
            - {name: CORDON_KEY_FILE, value: /run/cordon/host.key}
            - {name: CORDON_BUCKET, value: {{ quote .Values.bucket.url }}}
            - {name: AWS_REGION, value: {{ quote .Values.bucket.region }}}
            {{- with .Values.bucket.endpoint }}
            - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
            {{- end }}
            {{- range $name, $key := dict "CORDON_STORE" "database-url" "AWS_ACCESS_KEY_ID" "bucket-access-key-id" "AWS_SECRET_ACCESS_KEY" "bucket-secret-access-key" }}
            - {name: {{ $name }}, valueFrom: {secretKeyRef: {name: {{ quote $.Values.secret }}, key: {{ $key }}}}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 7468}
            - {name: peer, containerPort: 7470}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300 # a migration of the store can take minutes
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          # Not /healthz, which fails while the database is away: a restart would then end sandboxes and mend nothing.
          livenessProbe:
            httpGet: {path: /openapi.json, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: disk, mountPath: /var/lib/cordon}
            - {name: tmp, mountPath: /tmp}
            # No sandbox is shown /run. Files are mounted one by one, as a whole volume reaches them through
            # links that differ between pods, and gateways must have a contract at the same path.
            - {name: key, mountPath: /run/cordon/host.key, subPath: host.key, readOnly: true}
            {{- range $file, $_ := include "cordon.contracts" . | fromYaml }}
            - {name: contracts, mountPath: /run/cordon/contracts/{{ $file }}, subPath: {{ $file }}, readOnly: true}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {{ merge (dict "name" "disk") .Values.disk | toJson }}
        - {name: tmp, emptyDir: {}}
        - {name: contracts, configMap: {name: {{ include "cordon.name" . }}}}
        - {name: key, secret: {secretName: {{ quote .Values.secret }}, items: [{key: host.key, path: host.key}]}}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
