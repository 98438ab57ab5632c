# `hostleased crd --kind BareMetalInstance` prints this file, and the embedded store checks leases against it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: baremetalinstances.osac.openshift.io
spec:
  group: osac.openshift.io
  names:
    kind: BareMetalInstance
    listKind: BareMetalInstanceList
    plural: baremetalinstances
    shortNames:
    - bmi
    singular: baremetalinstance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .status.runStrategy
      name: Power
      type: string
    - jsonPath: .spec.externalHostID
      name: Host
      priority: 0
      type: string
    - jsonPath: .spec.templateID
      name: Template
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.hostType
      name: Type
      priority: 1
      type: string
    - jsonPath: .spec.hostClass
      name: Class
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One tenant's claim on one physical server.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the tenant wants.
            properties:
              externalHostID:
                default: ""
                description: The server's `id` in the host list. Leave it out to have one allocated.
                type: string
              externalHostName:
                description: >-
                  A name for the server that other controllers may use. A change provisions it
                  again.
                type: string
              hostClass:
                description: "Chooses the controller: hostleased acts only when this equals its `host_class`."
                type: string
              hostType:
                description: >-
                  The model of server to allocate, matched against `type` in the host list.
                  OSAC's newest CRD does not have it.
                type: string
                x-kubernetes-validations:
                - message: cannot be changed once it is set
                  rule: self == oldSelf
              inventorylabels:
                additionalProperties:
                  type: string
                description: Labels for an inventory to put on the server while it is leased.
                type: object
                x-kubernetes-validations:
                - message: cannot be changed once it is set
                  rule: self == oldSelf
              inventorypersistentlabels:
                additionalProperties:
                  type: string
                description: Labels for an inventory to leave on the server afterwards.
                type: object
                x-kubernetes-validations:
                - message: cannot be changed once it is set
                  rule: self == oldSelf
              networkAttachments:
                description: Networks for the server. hostleased only passes them to the playbook.
                items:
                  properties:
                    interface:
                      description: Which of the server's ports to use.
                      type: string
                      x-kubernetes-validations:
                      - message: cannot be changed once it is set
                        rule: self == oldSelf
                    primary:
                      description: Marks the main one among several attachments.
                      type: boolean
                      x-kubernetes-validations:
                      - message: cannot be changed once it is set
                        rule: self == oldSelf
                    securityGroupRefs:
                      description: Security groups to apply.
                      items:
                        type: string
                      type: array
                    subnetRef:
                      description: The subnet to join.
                      maxLength: 253
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: cannot be changed once it is set
                        rule: self == oldSelf
                  required:
                  - subnetRef
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - subnetRef
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: the set of subnets cannot be changed once there is one
                  rule: >-
                    size(oldSelf) == 0 || (size(self) == size(oldSelf) && oldSelf.all(o,
                    self.exists(n, n.subnetRef == o.subnetRef)))
                - message: among several attachments, mark just one as primary
                  rule: size(self) < 2 || self.exists_one(n, has(n.primary) && n.primary)
              restartTrigger:
                description: Change this number to restart the server once.
                format: int64
                type: integer
              runStrategy:
                description: "`Always` keeps the server on and `Halted` keeps it off. Without it, power is left alone."
                enum:
                - Always
                - Halted
                type: string
              selector:
                description: Narrows which servers may be allocated.
                properties:
                  hostSelector:
                    additionalProperties:
                      type: string
                    description: The server must have each of these labels.
                    type: object
                type: object
                x-kubernetes-validations:
                - message: cannot be changed once it is set
                  rule: self == oldSelf
              templateID:
                description: >-
                  What the playbook should install. `noop` runs no job. A change provisions the
                  server again.
                pattern: ^[a-zA-Z_][a-zA-Z0-9._]*$
                type: string
              templateParameters:
                description: A JSON object, as text, for the playbook. A change provisions the server again.
                type: string
            required:
            - templateID
            type: object
          status:
            description: What the controllers have found and done.
            properties:
              conditions:
                description: One entry for each aspect of the state. Several controllers share this list.
                items:
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and what to do about it, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The entry is out of date if this is below `metadata.generation`.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, as a word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this entry is about.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
              desiredConfigVersion:
                description: A hash of the parts of the spec whose change calls for a new provision job.
                type: string
              hardware:
                description: "What the server is made of. hostleased fills it in if no other controller has."
                properties:
                  nics:
                    description: Its network ports.
                    items:
                      properties:
                        mac:
                          description: In lower case, with colons.
                          pattern: ^[0-9a-f]{2}(:[0-9a-f]{2}){5}$
                          type: string
                      required:
                      - mac
                      type: object
                    type: array
                type: object
              networkAttachmentStatuses:
                description: "Written by other controllers: how each attachment turned out."
                items:
                  properties:
                    interface:
                      description: The port that was used.
                      type: string
                    ipAddress:
                      description: The address that it received.
                      type: string
                    primary:
                      description: Whether it is the main attachment.
                      type: boolean
                    subnetRef:
                      description: The subnet that was joined.
                      type: string
                  type: object
                type: array
              phase:
                description: The state in one word. The condition `Ready` says why.
                enum:
                - Allocating
                - Progressing
                - Ready
                - Failed
                - Deleting
                type: string
              provisioningJobs:
                description: The latest jobs, oldest first.
                items:
                  properties:
                    blockDeletionOnFailure:
                      description: >-
                        Used by other controllers. hostleased always holds a deletion until its wipe
                        succeeds.
                      type: boolean
                    configVersion:
                      description: The `desiredConfigVersion` that it was launched for.
                      type: string
                    jobID:
                      description: The job's id in AAP. It is empty while a launch is unconfirmed.
                      type: string
                    message:
                      description: How it ended, and where to read more.
                      type: string
                    state:
                      description: How far it has come.
                      enum:
                      - Pending
                      - Waiting
                      - Running
                      - Succeeded
                      - Failed
                      - Canceled
                      - Unknown
                      type: string
                    target:
                      description: Used by other controllers to tell their jobs apart.
                      type: string
                    timestamp:
                      description: When it was launched.
                      format: date-time
                      type: string
                    type:
                      description: What the job is for.
                      enum:
                      - provision
                      - deprovision
                      type: string
                  required:
                  - jobID
                  - type
                  - state
                  - timestamp
                  type: object
                type: array
              restartTrigger:
                description: The last `spec.restartTrigger` that has been dealt with.
                format: int64
                type: integer
              runStrategy:
                description: "What the BMC last showed: `Always` for on, `Halted` for off."
                enum:
                - Always
                - Halted
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
