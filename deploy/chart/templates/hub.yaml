{{- if .Values.hub.enabled }}
{{- $own := list (printf "--http=%s:9082" (include "berth.listenHost" .)) "--leader-elect" (printf "--namespace=%s" .Release.Namespace) }}
{{ include "berth.deployment" (dict
  "root" . "component" "hub" "values" .Values.hub "account" "hub"
  "args" (concat (list "hub") (include "berth.clientArgs" . | fromYamlArray) $own)
  "ports" (dict "probes" 9082)
  "probe" (dict "port" "probes" "scheme" "HTTP")
  "secrets" (dict "client" (printf "%s-hub-tls" (include "berth.name" .)))) }}
{{- end }}
