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

{{- if and $certificates (eq .Values.tls.source "helm") }}
{{- $authority := include "berth.authority" . | fromYaml }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list . "authority") | nindent 2 }}
type: kubernetes.io/tls
data: {tls.crt: {{ $authority.cert }}, tls.key: {{ $authority.key }}}
{{- range $suffix, $names := $certificates }}
{{- $leaf := genSignedCert $suffix nil $names 1825 (buildCustomCert $authority.cert $authority.key) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list $ (printf "%s-tls" $suffix)) | nindent 2 }}
type: kubernetes.io/tls
data: {ca.crt: {{ $authority.cert }}, tls.crt: {{ b64enc $leaf.Cert }}, tls.key: {{ b64enc $leaf.Key }}}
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

{{- if and (include "berth.hasCore" .) (not .Values.httpTokenSecret) }}
{{- $kept := lookup "v1" "Secret" $namespace (include "berth.tokenSecret" .) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "berth.metadata" (list . "http-token") | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $kept | quote }}
{{- end }}
