{{- /*
A Deployment and its disruption budget. Takes a dict:
  root, component   the chart's context, and the suffix of the objects' names
  values            replicas, extraArgs and resources
  args, ports       of the container; ports by name
  probe             port and scheme, and the path of readiness if that is not /readyz
  secrets           by the folder under /etc/berth that each is mounted in
  account           the suffix of its service account, if it calls Kubernetes
*/}}
{{- define "berth.deployment" -}}
{{- $root := .root -}}
{{- $chart := $root.Values -}}
{{- $selector := include "berth.selector" (list $root .component) -}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" (list $root .component) | nindent 2 }}
spec:
  replicas: {{ .values.replicas }}
  # The successor is warm before the leader is told to go.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations: {{- toYaml $chart.podAnnotations | nindent 8 }}
    spec:
      {{- include "berth.podDefaults" . | nindent 6 }}
      priorityClassName: {{ include "berth.priorityClass" $root | quote }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      containers:
        - {{- include "berth.containerDefaults" . | nindent 10 }}
          args: {{- concat .args .values.extraArgs | toYaml | nindent 12 }}
          ports:
            {{- range $name, $port := .ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: {{ .probe.port }}, scheme: {{ .probe.scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: {{ default "/readyz" .probe.ready }}, port: {{ .probe.port }}, scheme: {{ .probe.scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml .values.resources | nindent 12 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.metadata" (list $root .component) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}

{{- /*
A Job that runs a command once. Takes a dict:
  root, component, args, account   as for a Deployment
  configMaps                       by the folder under /etc/berth that each is mounted in
  retries, annotations             of the Job
  input                            what else it reads
A Job cannot be changed, so its name ends in a digest of all that it is given.
*/}}
{{- define "berth.job" -}}
{{- $root := .root -}}
{{- $spec := include "berth.jobSpec" . -}}
{{- $digest := printf "%s%s" $spec (default "" .input) | sha256sum | trunc 8 -}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "berth.name" $root | trunc 40 | trimSuffix "-" }}-{{ .component }}-{{ $digest }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{- include "berth.labels" $root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
  annotations: {{- default dict .annotations | toYaml | nindent 4 }}
spec: {{- $spec | nindent 2 }}
{{- end }}

{{- define "berth.jobSpec" -}}
backoffLimit: {{ .retries }}
template:
  metadata:
    labels: {{- include "berth.selector" (list .root .component) | nindent 6 }}
    annotations: {{- toYaml .root.Values.podAnnotations | nindent 6 }}
  spec:
    {{- include "berth.podDefaults" . | nindent 4 }}
    restartPolicy: Never
    containers:
      - {{- include "berth.containerDefaults" . | nindent 8 }}
        args: {{- toYaml .args | nindent 10 }}
        # A ResourceQuota refuses a pod that leaves out what it counts.
        resources:
          requests: {cpu: 50m, memory: 64Mi}
          limits: {cpu: 500m, memory: 256Mi}
{{- end }}

{{- /* What every pod and every container has: enough for the `restricted` Pod Security Standard. */}}
{{- define "berth.podDefaults" -}}
{{- $chart := .root.Values -}}
{{- if .account -}}
serviceAccountName: {{ include "berth.name" .root }}-{{ .account }}
{{- else -}}
automountServiceAccountToken: false
{{- end }}
enableServiceLinks: false
imagePullSecrets: {{- toYaml $chart.image.pullSecrets | nindent 2 }}
nodeSelector: {{- toYaml $chart.nodeSelector | nindent 2 }}
tolerations: {{- toYaml $chart.tolerations | nindent 2 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- if or .secrets .configMaps }}
volumes:
  {{- range $folder, $secret := .secrets }}
  - name: {{ $folder }}
    secret: {secretName: {{ $secret | quote }}, defaultMode: 288} # 0440
  {{- end }}
  {{- range $folder, $map := .configMaps }}
  - name: {{ $folder }}
    configMap: {name: {{ $map | quote }}}
  {{- end }}
{{- end }}
{{- end }}

{{- define "berth.containerDefaults" -}}
{{- $chart := .root.Values -}}
name: berth
image: {{ printf "%s:%s" $chart.image.repository (default .root.Chart.AppVersion $chart.image.tag) | quote }}
imagePullPolicy: {{ $chart.image.pullPolicy }}
env: {{- prepend $chart.env (dict "name" "BERTH_LOG" "value" $chart.log) | toYaml | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- with or .secrets .configMaps }}
volumeMounts:
  {{- range $folder, $_ := . }}
  - {name: {{ $folder }}, mountPath: /etc/berth/{{ $folder }}, readOnly: true}
  {{- end }}
{{- end }}
{{- end }}

{{- define "berth.listenHost" }}{{ if .Values.ipv6 }}[::]{{ end }}{{ end }}

{{- /* Each of these is a YAML list of flags. */}}
{{- define "berth.coreArgs" -}}
- --listen={{ include "berth.listenHost" . }}:9090
- --http={{ include "berth.listenHost" . }}:9080
- --tls-cert=/etc/berth/tls/tls.crt
- --tls-key=/etc/berth/tls/tls.key
- --tls-client-ca=/etc/berth/tls/ca.crt
- --http-token-file=/etc/berth/http/token
{{- end }}

{{- define "berth.clientArgs" -}}
{{- $here := printf "https://%s-core.%s.svc:9090" (include "berth.name" .) .Release.Namespace -}}
- {{ printf "--core=%s" (default $here .Values.core.url) | quote }}
- --core-ca=/etc/berth/client/ca.crt
- --core-cert=/etc/berth/client/tls.crt
- --core-key=/etc/berth/client/tls.key
{{- end }}

{{- define "berth.shimArgs" -}}
- --probes={{ include "berth.listenHost" . }}:9081
- --namespace={{ .Release.Namespace }}
- --cluster-id={{ .Values.clusterId }}
- {{ ternary "--shadow" "--leader-elect" .Values.shadow }}
{{- range $key, $value := .Values.clusterLabels }}
- {{ printf "--cluster-label=%s=%s" $key $value | quote }}
{{- end }}
{{- range .Values.schedulerNames }}
- {{ printf "--scheduler-name=%s" . | quote }}
{{- end }}
{{- if .Values.webhook.enabled }}
- --identity-verified
{{- end }}
{{- if not .Values.eviction }}
- --disable-eviction
{{- end }}
{{- if not (dig "namespaceStatus" true .Values.AsMap) }}
- --no-namespace-status
{{- end }}
{{- if not .Values.placeholders }}
- --placeholder-image=
{{- end }}
{{- end }}
