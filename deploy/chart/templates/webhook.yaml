{{- if .Values.webhook.enabled }}
{{- if .Values.shadow }}
{{- fail "the webhook would send pods to a Berth that, in shadow mode, binds nothing" }}
{{- end }}
{{- $port := default 9089 .Values.webhook.port | int }}
{{- $args := list "admit" (printf "--listen=%s:%d" (include "berth.listenHost" .) $port) (printf "--namespace=%s" .Release.Namespace)
  "--tls-cert=/etc/berth/tls/tls.crt" "--tls-key=/etc/berth/tls/tls.key" }}
{{- range .Values.schedulerNames }}
{{- $args = append $args (printf "--scheduler-name=%s" .) }}
{{- end }}
{{- range .Values.webhook.routeNamespaces }}
{{- $args = append $args (printf "--route-namespace=%s" .) }}
{{- end }}
{{- $trusted := include "berth.trusted" . | fromYaml }}
{{- range $trusted.users }}
{{- $args = append $args (printf "--trusted-user=%s" .) }}
{{- end }}
{{- range $trusted.groups }}
{{- $args = append $args (printf "--trusted-group=%s" .) }}
{{- end }}
{{ include "berth.deployment" (dict
  "root" . "component" "webhook" "values" .Values.webhook
  "args" $args
  "ports" (dict "https" $port)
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
{{- $name := include "berth.name" . }}
{{- $metadata := include "berth.clusterMetadata" (list . "webhook") | fromYaml }}
{{- if and (eq .Values.tls.source "helm") (not (include "berth.seesCluster" .)) }}
{{- $_ := set $metadata "annotations" (include "berth.firstWave" . | fromJson) }}
{{- end }}
{{- $client := dict }}
{{- if eq .Values.tls.source "cert-manager" }}
{{- $_ := set $metadata "annotations" (dict "cert-manager.io/inject-ca-from" (printf "%s/%s-webhook" .Release.Namespace $name)) }}
{{- else if eq .Values.tls.source "existing" }}
{{- $_ := set $client "caBundle" (required "the webhook needs tls.webhookAuthority" .Values.tls.webhookAuthority | b64enc) }}
{{- else if include "berth.seesCluster" . }}
{{- $_ := set $client "caBundle" (include "berth.authority" . | fromYaml).cert }}
{{- end }}
{{- $service := dict "namespace" .Release.Namespace "name" (printf "%s-webhook" $name) }}
{{- $claim := "metadata.?annotations[?'yunikorn.apache.org/user.info'].orValue('')" }}
{{- $isPartOfNode := "metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in ['DaemonSet', 'Node'])" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- toYaml $metadata | nindent 2 }}
webhooks:
  - name: identity.berth.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # While it is down, nobody may get a pod in unchecked.
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    clientConfig: {{- merge (dict "service" (merge (dict "path" "/mutate") $service)) $client | toYaml | nindent 6 }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ include "berth.exemptNamespaces" . }}
    rules:
      {{- include "berth.podRules" . | nindent 6 }}
    matchConditions:
      # Its placeholders carry the user of the pod that declared them.
      - name: not-berth
        expression: request.userInfo.username != {{ include "berth.shimUser" . | toJson }}
      # Other updates, such as a kubelet's, never wait for the webhook.
      - name: may-change-the-user
        expression: >-
          oldObject == null || (request.kind.kind == 'Pod'
          ? object.{{ $claim }} != oldObject.{{ $claim }}
          || (object.{{ $isPartOfNode }} && !oldObject.{{ $isPartOfNode }})
          : request.kind.kind == 'CronJob'
          ? object.spec.jobTemplate != oldObject.spec.jobTemplate
          : object.spec.?template != oldObject.spec.?template)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- toYaml $metadata | nindent 2 }}
webhooks:
  - name: queues.berth.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # The core refuses a bad file anyway, and running shims keep the last good one.
    failurePolicy: Ignore
    clientConfig: {{- merge (dict "service" (merge (dict "path" "/validate") $service)) $client | toYaml | nindent 6 }}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
{{- end }}
