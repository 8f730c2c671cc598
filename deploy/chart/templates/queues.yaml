{{- if .Values.queues }}
{{- with (fromYaml .Values.queues).Error }}
{{- fail (printf "queues is not a queue file: %s" .) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-configs
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
data:
  queues.yaml: {{ .Values.queues | toJson }}

{{- /* Only Berth can judge a queue file, so it is asked before the one in force is replaced. */}}
{{- if ne .Values.queues (dig "data" "queues.yaml" "" (lookup "v1" "ConfigMap" .Release.Namespace "berth-configs")) }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $next := printf "%s-next-queues" (include "berth.name" .) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" (list . "next-queues") | nindent 2 }}
  annotations: {{- merge (dict "helm.sh/hook-weight" "-1") $hook | toYaml | nindent 4 }}
data:
  queues.yaml: {{ .Values.queues | toJson }}
{{ include "berth.job" (dict
  "root" . "component" "check-queues" "retries" 0 "input" .Values.queues
  "annotations" (merge (dict "helm.sh/hook-output-log-policy" "hook-failed") $hook)
  "args" (list "queues" "check" "/etc/berth/queues/queues.yaml")
  "configMaps" (dict "queues" $next)) }}
{{- end }}
{{- end }}
