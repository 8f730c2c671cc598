{{- if .Values.webhook.enabled }}
{{- if .Values.shadow }}
{{- fail "the webhook would send pods to a Berth that, in shadow mode, binds nothing" }}
{{- end }}
{{- $args := list "admit" "--listen=:9089" (printf "--namespace=%s" .Release.Namespace)
  "--tls-cert=/etc/berth/tls/tls.crt" "--tls-key=/etc/berth/tls/tls.key" }}
{{ include "berth.deployment" (dict
  "root" . "component" "webhook" "values" .Values.webhook
  "args" $args
  "ports" (dict "https" 9089)
  "probe" (dict "port" "https" "scheme" "HTTPS" "ready" "/healthz")
  "secrets" (dict "tls" (printf "%s-webhook-tls" (include "berth.name" .)))) }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" (list . "webhook") | nindent 2 }}
spec:
  selector: {{- include "berth.selector" (list . "webhook") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
{{- end }}
