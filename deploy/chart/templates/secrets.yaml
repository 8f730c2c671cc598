{{- $name := include "berth.name" . }}
{{- $namespace := .Release.Namespace }}

{{- /* The DNS names of each certificate, by the suffix of its Secret. A client's name says what it may do. */}}
{{- $certificates := dict }}
{{- if include "berth.hasCore" . }}
{{- $service := printf "%s-core.%s.svc" $name $namespace }}
{{- /* localhost is for `kubectl port-forward`. */}}
{{- $_ := set $certificates "core" (concat (list $service "localhost") .Values.tls.coreNames) }}
{{- $_ = set $certificates "reader" (list "reader.berth.internal") }}
{{- if and (include "berth.isApart" .) .Values.shim.enabled }}
{{- $_ = set $certificates "shim" (list (printf "%s.cluster.berth.internal" .Values.clusterId)) }}
{{- end }}
{{- if .Values.hub.enabled }}
{{- $_ = set $certificates "hub" (list "admin.berth.internal") }}
{{- end }}
{{- range .Values.tls.memberClusters }}
{{- $_ = set $certificates (printf "member-%s" .) (list (printf "%s.cluster.berth.internal" .)) }}
{{- end }}
{{- end }}
{{- if .Values.webhook.enabled }}
{{- $_ := set $certificates "webhook" (list (printf "%s-webhook.%s.svc" $name $namespace)) }}
{{- end }}

{{- $issuesCertificates := and $certificates (eq .Values.tls.source "helm") }}
{{- $issuesToken := and (include "berth.hasCore" .) (not .Values.httpTokenSecret) }}
{{- $seesCluster := include "berth.seesCluster" . }}

{{- if and $issuesCertificates $seesCluster }}
{{- $authority := include "berth.authority" . | fromYaml }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list . "authority") | nindent 2 }}
type: kubernetes.io/tls
data: {tls.crt: {{ $authority.cert }}, tls.key: {{ $authority.key }}}
{{- range $suffix, $names := $certificates }}
{{- $data := (lookup "v1" "Secret" $namespace (printf "%s-%s-tls" $name $suffix)).data }}
{{- if not (include "berth.isCurrent" (list $data $authority.cert $names)) }}
{{- $leaf := genSignedCert $suffix nil $names 1825 (buildCustomCert $authority.cert $authority.key) }}
{{- $data = dict "ca.crt" $authority.cert "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list $ (printf "%s-tls" $suffix)) | nindent 2 }}
type: kubernetes.io/tls
data: {{ toJson $data }}
{{- end }}
{{- end }}

{{- if and $certificates (eq .Values.tls.source "cert-manager") }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "berth.metadata" (list . "self-signed") | nindent 2 }}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "berth.metadata" (list . "authority") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-authority
  secretName: {{ $name }}-authority
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "berth.metadata" (list . "authority") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-authority}
{{- range $suffix, $names := $certificates }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "berth.metadata" (list $ $suffix) | nindent 2 }}
spec:
  secretName: {{ $name }}-{{ $suffix }}-tls
  dnsNames: {{ toJson $names }}
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: {{ $name }}-authority}
{{- end }}
{{- end }}

{{- if and $issuesToken $seesCluster }}
{{- $kept := lookup "v1" "Secret" $namespace (include "berth.tokenSecret" .) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list . "http-token") | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $kept | quote }}
{{- end }}

{{- /* A render that cannot see the installed keys would replace them each time, so a Job makes them. */}}
{{- if and (or $issuesCertificates $issuesToken) (not $seesCluster) }}
{{- $args := list "secrets" (printf "--namespace=%s" $namespace) }}
{{- $secrets := list }}
{{- $webhook := "" }}
{{- if $issuesToken }}
{{- $secrets = append $secrets (include "berth.tokenSecret" .) }}
{{- $args = append $args (printf "--token=%s" (last $secrets)) }}
{{- end }}
{{- if $issuesCertificates }}
{{- $secrets = append $secrets (printf "%s-authority" $name) }}
{{- $args = append $args (printf "--authority=%s" (last $secrets)) }}
{{- range $suffix, $names := $certificates }}
{{- $secrets = append $secrets (printf "%s-%s-tls" $name $suffix) }}
{{- $args = append $args (printf "--certificate=%s=%s" (last $secrets) (join "," $names)) }}
{{- end }}
{{- if .Values.webhook.enabled }}
{{- $webhook = (include "berth.clusterMetadata" (list . "webhook") | fromYaml).name }}
{{- $args = append $args (printf "--webhook=%s" $webhook) }}
{{- end }}
{{- end }}
{{ include "berth.job" (dict "root" . "component" "secrets" "account" "secrets" "retries" 8 "args" $args "annotations" (include "berth.firstWave" . | fromJson)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "berth.metadata" (list . "secrets") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson $secrets }}, verbs: [get, patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "berth.clusterMetadata" (list . "secrets") | nindent 2 }}
{{- if $webhook }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $webhook }}]
    verbs: [patch]
{{- end }}
{{ include "berth.account" (list . "secrets") }}
{{- end }}

{{- /*
Not empty if a Secret's certificate is of this authority, under a year old, and has all these names.
Helm cannot parse one, so its bytes are searched: the first time in them is when it was issued, and
each name follows its length. Takes (list DATA AUTHORITY NAMES).
*/}}
{{- define "berth.isCurrent" -}}
{{- $data := default dict (first .) -}}
{{- $bytes := regexReplaceAll `-----[^-]+-----|\s` (get $data "tls.crt" | b64dec) "" | b64dec -}}
{{- $isYoung := gt (regexFind "[0-9]{12}Z" $bytes) (now | dateModify "-8760h" | date "060102") -}}
{{- $isCurrent := and $isYoung (eq (get $data "ca.crt") (index . 1)) -}}
{{- range last . -}}
{{- $isCurrent = and $isCurrent (contains (printf "%c%s" (len .) .) $bytes) -}}
{{- end -}}
{{- if $isCurrent }}yes{{ end -}}
{{- end }}
