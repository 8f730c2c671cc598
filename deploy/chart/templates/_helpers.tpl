{{/* The prefix of every object's name. */}}
{{- define "berth.name" -}}
{{- ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The name, namespace and labels of an object. Takes (list $ SUFFIX). */}}
{{- define "berth.metadata" -}}
{{- $root := first . -}}
name: {{ include "berth.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- include "berth.labels" $root | nindent 2 }}
{{- if eq (last .) "secrets" }}
annotations: {{ include "berth.firstWave" . }}
{{- end }}
{{- end }}

{{/* The same for an object outside namespaces, whose name must not collide with another release's. */}}
{{- define "berth.clusterMetadata" -}}
{{- $root := first . -}}
name: {{ include "berth.name" $root }}-{{ last . }}.{{ $root.Release.Namespace }}
labels: {{- include "berth.labels" $root | nindent 2 }}
{{- if eq (last .) "secrets" }}
annotations: {{ include "berth.firstWave" . }}
{{- end }}
{{- end }}

{{/* The Job that makes Secrets goes first, so that it has marked those of an earlier chart before Argo CD prunes. */}}
{{- define "berth.firstWave" -}}
{"argocd.argoproj.io/sync-wave": "-1"}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Each of these three is empty for no. */}}
{{- define "berth.isApart" -}}
{{- if eq .Values.layout "apart" }}yes{{ end -}}
{{- end }}

{{- define "berth.hasCore" -}}
{{- if not .Values.core.url }}yes{{ end -}}
{{- end }}

{{- define "berth.hasShim" -}}
{{- if or (not (include "berth.isApart" .)) .Values.shim.enabled }}yes{{ end -}}
{{- end }}

{{- define "berth.tokenSecret" -}}
{{- default (printf "%s-http-token" (include "berth.name" .)) .Values.httpTokenSecret -}}
{{- end }}

{{/* The authority's `cert` and `key` in base64: the installed one, or else one new for all templates. */}}
{{- define "berth.authority" -}}
{{- if not (hasKey .Values.tls "authority") -}}
{{- $name := printf "%s-authority" (include "berth.name" .) -}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data -}}
{{- if not $data -}}
{{- $new := genCA $name 3650 -}}
{{- $data = dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) -}}
{{- end -}}
{{- $_ := set .Values.tls "authority" (dict "cert" (get $data "tls.crt") "key" (get $data "tls.key")) -}}
{{- end -}}
{{- toYaml .Values.tls.authority -}}
{{- end }}

{{/* Empty where the chart cannot read the cluster, as under `helm template`. */}}
{{- define "berth.seesCluster" -}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}yes{{ end -}}
{{- end }}

{{- define "berth.hasOwnClass" -}}
{{- if not (kindIs "string" .Values.priorityClassName) }}yes{{ end -}}
{{- end }}

{{- define "berth.priorityClass" -}}
{{- if include "berth.hasOwnClass" . -}}
{{- (include "berth.clusterMetadata" (list . "own") | fromYaml).name -}}
{{- else -}}
{{- .Values.priorityClassName -}}
{{- end -}}
{{- end }}

{{- define "berth.shimUser" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "berth.name" . }}-shim
{{- end }}

{{/* The regular expressions of the `users` and `groups` that may name another user. */}}
{{- define "berth.trusted" -}}
{{- $identity := default dict .Values.identity -}}
{{- $users := concat (dig "trustedUsers" list $identity) .Values.webhook.trustedUsers -}}
{{- toYaml (dict "users" $users "groups" (dig "trustedGroups" list $identity)) -}}
{{- end }}

{{/* The namespaces that the webhook never sees, as JSON. */}}
{{- define "berth.exemptNamespaces" -}}
{{- concat (list "kube-system" .Release.Namespace) (default list .Values.webhook.exemptNamespaces) | uniq | toJson -}}
{{- end }}

{{/* The admission rules that match pods, and the objects whose templates Kubernetes makes pods of. */}}
{{- define "berth.podRules" -}}
- apiGroups: [""]
  apiVersions: [v1]
  resources: [pods, pods/status, replicationcontrollers]
  operations: [CREATE, UPDATE]
- apiGroups: [apps]
  apiVersions: [v1]
  resources: [deployments, replicasets, statefulsets, daemonsets]
  operations: [CREATE, UPDATE]
- apiGroups: [batch]
  apiVersions: [v1]
  resources: [jobs, cronjobs]
  operations: [CREATE, UPDATE]
{{- end }}
