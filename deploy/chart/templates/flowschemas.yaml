{{- /* The levels and precedences are those that the API server suggests for kube-scheduler. */}}
{{- if and .Values.flowSchemas (not .Values.shadow) }}
{{- $accounts := list }}
{{- if include "berth.hasShim" . }}
{{- $accounts = append $accounts "shim" }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{- include "berth.clusterMetadata" (list . "shim") | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 800
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - {{ include "berth.flowSubject" (list . "shim") }}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
{{- if .Values.hub.enabled }}
{{- $accounts = append $accounts "hub" }}
{{- end }}
{{- if $accounts }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{- include "berth.clusterMetadata" (list . "leases") | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 100
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- range $accounts }}
        - {{ include "berth.flowSubject" (list $ .) }}
        {{- end }}
      resourceRules:
        - verbs: [get, create, update]
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: {{ list .Release.Namespace "kube-system" | uniq | toJson }}
{{- end }}
{{- end }}

{{- /* Takes (list $ NAME). */}}
{{- define "berth.flowSubject" -}}
{{- $account := include "berth.metadata" . | fromYaml -}}
{kind: ServiceAccount, serviceAccount: {name: {{ $account.name }}, namespace: {{ $account.namespace | quote }}}}
{{- end }}
