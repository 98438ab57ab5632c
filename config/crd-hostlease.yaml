# `hostleased crd --kind HostLease` prints this file, and the embedded store checks leases against it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hostleases.osac.openshift.io
spec:
  group: osac.openshift.io
  names:
    kind: HostLease
    listKind: HostLeaseList
    plural: hostleases
    shortNames:
    - hl
    singular: hostlease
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
    - jsonPath: .status.poweredOn
      name: Power
      type: boolean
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
                description: The model of server to allocate, matched against `type` in the host list.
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
              networkClass:
                description: >-
                  Chooses the network controller. hostleased only passes it to the playbook. A
                  change provisions the server again.
                type: string
              poweredOn:
                description: Keeps the server on or off. Without it, power is left alone.
                type: boolean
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
            - hostType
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
              jobs:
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
                    timestamp:
                      description: When it was launched.
                      format: date-time
                      type: string
                    type:
                      description: What the job is for.
                      enum:
                      - provision
                      - deprovision
                      - attach
                      - detach
                      type: string
                  required:
                  - jobID
                  - type
                  - state
                  - timestamp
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
              poweredOn:
                description: What the BMC last showed.
                type: boolean
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
