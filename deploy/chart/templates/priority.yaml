{{- if include "berth.hasOwnClass" . }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- include "berth.clusterMetadata" (list . "own") | nindent 2 }}
description: Berth's own pods, which no user's pod outranks and which evict none.
value: 1000000000
preemptionPolicy: Never
{{- else if hasPrefix "system-" .Values.priorityClassName }}
# GKE admits a critical pod only where a quota covers its class.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "berth.metadata" (list . "critical") | nindent 2 }}
spec:
  hard: {pods: 1k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}
