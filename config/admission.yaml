# Keeps tenants from the parts of a lease that decide whose machine is touched: kubectl apply -f config/admission.yaml
# It lets through controllers, which may write a lease's status, and operators, who have the verb `operate`.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostleased
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [osac.openshift.io]
        apiVersions: ["*"]
        resources: [hostleases, baremetalinstances]
        operations: [CREATE, UPDATE]
  variables:
    - name: lease
      expression: >-
        authorizer.group('osac.openshift.io').resource(request.resource.resource)
        .namespace(request.namespace).name(request.name)
    # Variables are worked out on demand, so an ordinary edit costs no access check. One expression may make only two.
    - name: controller
      expression: >-
        variables.lease.subresource('status').check('patch').allowed() ||
        variables.lease.subresource('status').check('update').allowed()
    - name: trusted
      expression: variables.controller || variables.lease.check('operate').allowed()
    # A new lease is compared with an empty one.
    - name: old
      expression: "oldObject == null ? dyn({}) : dyn(oldObject)"
    - name: both
      expression: "[variables.old, dyn(object)]"
    - name: requests
      expression: "variables.both.map(o, o.?metadata.?annotations[?'hostleased.io/request'].orValue('').trim())"
    - name: before
      expression: variables.old.?metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    # The annotations of ours that this write sets. A bad one that is already there blocks no other edit.
    - name: set
      expression: >-
        ['expires-at', 'locked', 'group-size', 'spec-by', 'power-by', 'request-by', 'expires-by', 'deleted-by']
        .map(n, 'hostleased.io/' + n)
        .filter(k, k in variables.after && !(k in variables.before && variables.before[k] == variables.after[k]))
    - name: parameterSizes
      expression: variables.both.map(o, size(bytes(string(o.?spec.?templateParameters.orValue('')))))
    # The other fields that Kubernetes sets no limit to. A long map or list is judged by its length, which costs little.
    - name: otherSizes
      expression: >-
        variables.both.map(o,
        ['templateID', 'hostType', 'externalHostName', 'networkClass'].map(f, size(o.?spec[?f].orValue(''))).sum() +
        [o.?metadata.?labels, o.?spec.?selector.?hostSelector, o.?spec.?inventorylabels, o.?spec.?inventorypersistentlabels]
        .map(m, m.orValue({})).map(m, size(m) > 1000 ? 100 * size(m) : m.map(k, size(k) + size(m[k])).sum()).sum() +
        ([o.?metadata.?finalizers.orValue([])] +
        o.?spec.?networkAttachments.orValue([]).map(n, n.?securityGroupRefs.orValue([]) + [n.?interface.orValue('')]))
        .map(l, size(l) > 1000 ? 100 * size(l) : l.map(t, size(t)).sum()).sum() +
        [o.?metadata.?ownerReferences.orValue([])].map(l, size(l) > 1000 ? 100 * size(l) :
        l.map(r, size(r.apiVersion) + size(r.kind) + size(r.name) + size(r.uid)).sum()).sum())
  validations:
    # A lease that is already too large can still be edited, shrunk and deleted.
    - expression: variables.parameterSizes[1] <= 262144 || variables.parameterSizes[1] <= variables.parameterSizes[0]
      message: spec.templateParameters is larger than the limit of 256 KiB
    - expression: >-
        variables.otherSizes[1] <= 65536 || variables.otherSizes[1] <= variables.otherSizes[0] ||
        (oldObject != null && variables.controller)
      message: the labels, finalizers, owners and spec, apart from templateParameters, are larger than the limit of 64 KiB
    # Listing what is allowed leaves no spelling of the others to try. An operator's request cannot be withdrawn either.
    - expression: >-
        variables.requests[0] == variables.requests[1] ||
        variables.requests.all(r, r in ['', 'retry', 'restart', 'reprovision']) || variables.trusted
      message: hostleased.io/request can be retry, restart or reprovision; approve, abandon and adopt are for operators
    # The host may hold another tenant's data, and a template need not erase it.
    - expression: >-
        variables.requests[1] != 'reprovision' || variables.requests[0] == 'reprovision' ||
        !variables.old.?status.?conditions.orValue([]).exists(c, c.?reason.orValue('') == 'NeedsDecision') ||
        variables.trusted
      message: while the lease shows NeedsDecision, only an operator can ask for reprovision
    - expression: >-
        variables.old.?metadata.?annotations[?'hostleased.io/paused'].orValue('') ==
        object.metadata.?annotations[?'hostleased.io/paused'].orValue('') || variables.trusted
      message: only an operator can set or remove hostleased.io/paused
    - expression: >-
        ['osac.openshift.io/host-management', 'osac.openshift.io/baremetalinstance'].all(f,
        (f in variables.old.?metadata.?finalizers.orValue([])) == (f in object.metadata.?finalizers.orValue([]))) ||
        variables.trusted
      message: only a controller or an operator can add or remove the management finalizer
    - expression: variables.old.?spec.?hostClass.orValue('') == object.?spec.?hostClass.orValue('') || variables.trusted
      message: only a controller or an operator can set or change spec.hostClass
    - expression: >-
        variables.old.?spec.?externalHostID.orValue('') == object.?spec.?externalHostID.orValue('') || variables.trusted
      message: only a controller or an operator can set or change spec.externalHostID
    # These name who made a change, for `hostleased history`.
    - expression: >-
        variables.set.all(k, !k.endsWith('-by') || variables.after[k] == request.userInfo.username) ||
        variables.trusted
      message: only an operator can put another's name in a hostleased.io/*-by annotation; leave it out
    # The daemon checks these three itself, and also expiry.max. Here a slip gets its answer at once.
    - expression: >-
        !('hostleased.io/expires-at' in variables.set) || variables.after['hostleased.io/expires-at'].trim()
        .matches('^[2-9][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])[Tt ]([01][0-9]|2[0-3]):[0-5][0-9]:[0-6][0-9]([.][0-9]+)?([Zz]|[+-][0-9]{2}(:?[0-9]{2})?)$')
      message: hostleased.io/expires-at must be an RFC 3339 time with a zone, such as 2030-01-31T17:00:00Z
    - expression: >-
        !('hostleased.io/expires-at' in variables.set) || [variables.after['hostleased.io/expires-at'].trim()].all(t,
        !t.matches('^....-(02-(29|3)|(0[469]|11)-31)') || t.matches('^..(0[48]|[2468][048]|[13579][26])-02-29'))
      message: hostleased.io/expires-at must be on a day that exists, such as 2030-01-31T17:00:00Z
    - expression: >-
        !('hostleased.io/locked' in variables.set) ||
        variables.after['hostleased.io/locked'].trim().lowerAscii() in ['true', 'false']
      message: hostleased.io/locked must be "true" or "false"
    - expression: >-
        !('hostleased.io/group-size' in variables.set) ||
        variables.after['hostleased.io/group-size'].trim().matches('^[1-9][0-9]{0,5}$') &&
        object.metadata.?labels[?'hostleased.io/group'].orValue('') != ''
      message: hostleased.io/group-size must be a whole number, such as "8", on a lease with the label hostleased.io/group
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostleased
spec:
  policyName: hostleased
  validationActions: [Deny]
