{{- /* Keeps tenants from naming other users and from forging Berth's records. See docs/security.md. */}}
{{- if and (dig "policy" true (default dict .Values.identity)) (include "berth.hasShim" .) (not .Values.shadow) }}
{{- $metadata := include "berth.clusterMetadata" (list . "identity") | fromYaml }}
{{- $_ := set $metadata.labels "app.kubernetes.io/component" "identity" }}
{{- $trusted := include "berth.trusted" . | fromYaml }}
{{- $claim := "yunikorn.apache.org/user.info" }}
{{- $isMark := "it.?status.orValue('') == 'True' && it.?message.orValue('').startsWith('berth: ')" }}
{{- /* CEL cannot read JSON, so a claim must have a form that a regular expression can take apart. */}}
{{- $string := `"(?:[^"\\]|\\.)*"` }}
{{- $user := printf `\s*"user"\s*:\s*%s\s*` $string }}
{{- $groups := printf `\s*"groups"\s*:\s*(?:null|\[\s*(?:%s\s*(?:,\s*%s\s*)*)?\])\s*` $string $string }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    resourceRules:
      {{- include "berth.podRules" . | nindent 6 }}
      # A Binding's annotations are copied to its pod.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/binding, bindings]
        operations: [CREATE]
  matchConditions:
    - name: not-berth
      expression: request.userInfo.username != {{ include "berth.shimUser" . | toJson }}
  variables:
    - name: isPod
      expression: request.kind.kind == 'Pod'
    - name: isBinding
      expression: request.kind.kind == 'Binding'
    # The pod, the Binding or the pod template, and what it was before.
    - name: pod
      expression: >-
        variables.isPod || variables.isBinding ? dyn(object)
        : request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template
        : dyn(object).spec.template
    - name: old
      expression: >-
        oldObject == null ? dyn({}) : variables.isPod ? dyn(oldObject)
        : request.kind.kind == 'CronJob' ? dyn(oldObject).spec.jobTemplate.spec.template
        : dyn(oldObject).spec.template
    {{- range $prefix, $of := dict "" "pod" "old" "old" }}
    {{- range $field := list "annotations" "labels" }}
    - name: {{ if $prefix }}{{ $prefix }}{{ title $field }}{{ else }}{{ $field }}{{ end }}
      expression: variables.{{ $of }}.?metadata.?{{ $field }}.orValue({})
    {{- end }}
    {{- end }}
    - name: scheduler
      expression: variables.pod.?spec.?schedulerName.orValue('default-scheduler')
    - name: isForBerth
      expression: variables.scheduler in {{ toJson .Values.schedulerNames }}
    # A webhook may yet send the default scheduler's pods to Berth. A third scheduler's are left alone.
    - name: isChecked
      expression: variables.isForBerth || variables.scheduler == 'default-scheduler'
    - name: groups
      expression: request.userInfo.?groups.orValue([])
    - name: mayBindAnyPod
      expression: authorizer.group('').resource('pods').subresource('binding').check('create').allowed()
    # The last is the shim of another release.
    - name: isTrusted
      expression: >-
        'system:masters' in variables.groups
        {{- range $trusted.users }}
        || request.userInfo.username.matches({{ printf "^(?:%s)$" . | toJson }})
        {{- end }}
        {{- range $trusted.groups }}
        || variables.groups.exists(group, group.matches({{ printf "^(?:%s)$" . | toJson }}))
        {{- end }}
        || (request.userInfo.username.matches('^system:serviceaccount:[^:]+:.*berth.*-shim$')
        && variables.mayBindAnyPod)
    - name: forgedRecords
      expression: >-
        ['berth.dev/charge', 'berth.dev/placeholder', 'berth.dev/placeholder-for',
        'berth.dev/placeholder-group', 'internal.yunikorn.apache.org/placeholder']
        .filter(key, variables.annotations[?key] != variables.oldAnnotations[?key]
        || variables.labels[?key] != variables.oldLabels[?key])
    {{- range $name, $of := dict "disruptions" "pod" "oldDisruptions" "old" }}
    - name: {{ $name }}
      expression: variables.{{ $of }}.?status.?conditions.orValue([]).filter(it, it.type == 'DisruptionTarget')
    {{- end }}
    # The webhook checks users and owners in what it sees, and it sees no Binding.
    - name: isLeftToWebhook
      {{- if .Values.webhook.enabled }}
      expression: >-
        !variables.isBinding && !(request.namespace in {{ include "berth.exemptNamespaces" . }})
      {{- else }}
      expression: "false"
      {{- end }}
    # Controllers copy templates that were checked already.
    - name: isController
      expression: >-
        request.userInfo.username == 'system:kube-controller-manager'
        || request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
    - name: claim
      expression: variables.annotations[?'{{ $claim }}'].orValue('')
    - name: keepsClaim
      expression: variables.claim == variables.oldAnnotations[?'{{ $claim }}'].orValue('')
    # What a Job runs cannot change, and a restart changes nothing.
    - name: runsTheSame
      expression: >-
        variables.isPod || request.kind.kind == 'Job'
        || (variables.pod.spec == variables.old.spec && variables.labels == variables.oldLabels
        && variables.annotations.all(key, key == 'kubectl.kubernetes.io/restartedAt'
        || variables.annotations[?key] == variables.oldAnnotations[?key]))
    - name: needsNoProof
      expression: >-
        variables.claim == '' || variables.isBinding || !variables.isChecked || variables.isController
        || variables.isLeftToWebhook || (variables.keepsClaim && variables.runsTheSame) || variables.isTrusted
    - name: isWellFormed
      expression: >-
        variables.claim.matches(r'^\s*\{(?:{{ $user }}(?:,{{ $groups }})?|{{ $groups }},{{ $user }})\}\s*$')
    # The requester's name and groups, as JSON strings.
    - name: own
      expression: >-
        ([request.userInfo.username] + variables.groups)
        .map(name, '"' + name.replace('\\', '\\\\').replace('"', '\\"') + '"')
  validations:
    - expression: size(variables.forgedRecords) == 0 || !variables.isChecked || variables.isTrusted
      messageExpression: >-
        'only Berth may set, change or remove ' + variables.forgedRecords[0]
      reason: Forbidden
    - expression: >-
        request.?subResource.orValue('') != 'status' || !variables.isForBerth
        || variables.disruptions.all(it, !({{ $isMark }}) || it in variables.oldDisruptions)
        || 'system:nodes' in variables.groups || variables.isTrusted
      message: only Berth may mark a pod as its victim
      reason: Forbidden
    # Controllers reset a stale mark. They, kubelets and other schedulers also write their own over it.
    - expression: >-
        request.?subResource.orValue('') != 'status' || !variables.isForBerth
        || !variables.oldDisruptions.exists(it, {{ $isMark }})
        || variables.disruptions == variables.oldDisruptions
        || 'system:nodes' in variables.groups || variables.isController || variables.isTrusted
        || variables.mayBindAnyPod
      message: the mark of Berth's victim cannot be changed or removed
      reason: Forbidden
    {{- if include "berth.hasOwnClass" . }}
    - expression: >-
        !variables.isPod || oldObject != null || request.namespace == {{ toJson .Release.Namespace }}
        || variables.pod.spec.?priorityClassName.orValue('') != {{ include "berth.priorityClass" . | toJson }}
      message: this PriorityClass is for Berth's own pods
      reason: Forbidden
    {{- end }}
    - expression: >-
        variables.keepsClaim || !variables.isChecked || variables.isLeftToWebhook
        || (variables.isBinding ? variables.mayBindAnyPod : !variables.isPod || oldObject == null)
      message: the annotation {{ $claim }} of a pod cannot be changed
      reason: Forbidden
    - expression: variables.needsNoProof || variables.isWellFormed
      message: >-
        the annotation {{ $claim }} must have the form {"user": "NAME", "groups": ["GROUP"]}
      reason: Forbidden
    - expression: >-
        variables.needsNoProof
        || (variables.claim.find(r'"user"\s*:\s*{{ $string }}').findAll(r'{{ $string }}')
        == ['"user"', variables.own[0]]
        && variables.claim.find(r'"groups"\s*:\s*\[(?:\s*{{ $string }}\s*,?)*').replace('"groups"', '', 1)
        .findAll(r'{{ $string }}').all(group, variables.own.lastIndexOf(group) > 0))
      messageExpression: >-
        'user ' + variables.own[0] + ' may not name another user or group in the annotation
        {{ $claim }}; remove it, or name yourself'
      reason: Forbidden
    - expression: >-
        !variables.isPod || !variables.isForBerth || variables.isController || variables.isLeftToWebhook
        || ['DaemonSet', 'Node'].all(kind,
        !variables.pod.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == kind)
        || variables.old.?metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == kind))
        || 'system:nodes' in variables.groups || variables.isTrusted
      message: only a controller or a kubelet may name a DaemonSet or a Node in a pod's ownerReferences
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ $metadata.name }}
  validationActions: [Deny]
{{- end }}
