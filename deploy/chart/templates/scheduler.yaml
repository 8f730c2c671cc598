{{- $name := include "berth.name" . }}
{{- $isApart := include "berth.isApart" . }}
{{- if and .Values.core.url (not $isApart) }}
{{- fail "core.url needs layout=apart" }}
{{- end }}
{{- if and (not $isApart) (gt (int .Values.allInOne.replicas) 1) (or .Values.hub.enabled .Values.tls.memberClusters) }}
{{- fail "a hub or a member cluster could reach an all-in-one standby, whose core is empty: use layout=apart" }}
{{- end }}
{{- $coreArgs := include "berth.coreArgs" . | fromYamlArray }}
{{- $shimArgs := include "berth.shimArgs" . | fromYamlArray }}
{{- $coreSecrets := dict "tls" (printf "%s-core-tls" $name) "http" (include "berth.tokenSecret" .) }}
{{- $shimProbe := dict "port" "probes" "scheme" "HTTP" }}

{{- if not $isApart }}
{{ include "berth.deployment" (dict
  "root" . "component" "scheduler" "values" .Values.allInOne "account" "shim"
  "args" (concat (list "run") $coreArgs $shimArgs)
  "ports" (dict "grpc" 9090 "http" 9080 "probes" 9081)
  "probe" $shimProbe
  "secrets" $coreSecrets) }}
{{- end }}

{{- if and $isApart (include "berth.hasCore" .) }}
{{- /* One core: a second would hold other clusters' state, not a copy. */}}
{{ include "berth.deployment" (dict
  "root" . "component" "core" "values" (merge (dict "replicas" 1) .Values.core)
  "args" (prepend $coreArgs "core")
  "ports" (dict "grpc" 9090 "http" 9080)
  "probe" (dict "port" "http" "scheme" "HTTPS")
  "secrets" $coreSecrets) }}
{{- end }}

{{- if and $isApart .Values.shim.enabled }}
{{ include "berth.deployment" (dict
  "root" . "component" "shim" "values" .Values.shim "account" "shim"
  "args" (concat (list "shim") (include "berth.clientArgs" . | fromYamlArray) $shimArgs)
  "ports" (dict "probes" 9081)
  "probe" $shimProbe
  "secrets" (dict "client" (printf "%s-shim-tls" $name))) }}
{{- end }}

{{- if include "berth.hasCore" . }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" (list . "core") | nindent 2 }}
spec:
  type: {{ .Values.core.serviceType }}
  selector: {{- include "berth.selector" (list . (ternary "core" "scheduler" (not (empty $isApart)))) | nindent 4 }}
  ports:
    - {name: grpc, port: 9090, targetPort: grpc}
    - {name: http, port: 9080, targetPort: http}
{{- end }}
