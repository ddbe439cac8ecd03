# The names, types and enums of a RayJob's fields in KubeRay v1.7.2 (ray.io/v1), as a JSON Schema.
# Derived from the API reference that KubeRay generates from its CRD types: docs/reference/api.md in
# github.com/ray-project/kuberay, by the KubeRay authors, under the Apache License 2.0.
#
# It is stricter than the CRD. Unknown keys are errors, where Kubernetes may drop them, and so are the fields
# set to `false`, which exist but whose contents are not described here. The CRD's rules across fields are
# absent. Pod templates and object metadata are left to Kubernetes' own schema.
$schema: https://json-schema.org/draft/2020-12/schema
type: object
additionalProperties: false
required: [apiVersion, kind, metadata, spec]
properties:
  apiVersion: {const: ray.io/v1}
  kind: {const: RayJob}
  metadata: &kubernetes {type: object}
  spec: {$ref: "#/$defs/RayJobSpec"}

$defs:
  string: &string {type: string}
  integer: &integer {type: integer}
  boolean: &boolean {type: boolean}
  strings: &strings {type: array, items: *string}
  stringMap: &string-map {type: object, additionalProperties: *string}

  RayJobSpec:
    type: object
    additionalProperties: false
    properties:
      activeDeadlineSeconds: *integer
      backoffLimit: *integer
      clusterSelector: *string-map
      deletionStrategy: false
      entrypoint: *string
      entrypointNumCpus: {type: number}
      entrypointNumGpus: {type: number}
      entrypointResources: *string
      jobId: *string
      managedBy: {enum: [ray.io/kuberay-operator, kueue.x-k8s.io/multikueue]}
      metadata: *string-map
      preRunningDeadlineSeconds: {type: integer, minimum: 1}
      rayClusterSpec: {$ref: "#/$defs/RayClusterSpec"}
      runtimeEnvYAML: *string
      shutdownAfterJobFinishes: *boolean
      submissionMode: {enum: [K8sJobMode, HTTPMode, InteractiveMode, SidecarMode]}
      submitterConfig: {type: object, additionalProperties: false, properties: {backoffLimit: *integer}}
      submitterPodTemplate: *kubernetes
      suspend: *boolean
      ttlSecondsAfterFinished: *integer

  RayClusterSpec:
    type: object
    additionalProperties: false
    required: [headGroupSpec]
    properties:
      authOptions: {$ref: "#/$defs/AuthOptions"}
      autoscalerOptions: {$ref: "#/$defs/AutoscalerOptions"}
      enableInTreeAutoscaling: *boolean
      gcsFaultToleranceOptions: false
      headGroupSpec: {$ref: "#/$defs/HeadGroupSpec"}
      headServiceAnnotations: *string-map
      historyServerOptions: false
      managedBy: {enum: [ray.io/kuberay-operator, kueue.x-k8s.io/multikueue]}
      networkPolicy: false
      rayVersion: *string
      suspend: *boolean
      tlsOptions: {type: object, additionalProperties: false, properties: {enabled: *boolean}}
      upgradeStrategy: false
      workerGroupSpecs: {type: array, items: {$ref: "#/$defs/WorkerGroupSpec"}}

  AuthOptions:
    type: object
    additionalProperties: false
    properties:
      enableK8sTokenAuth: *boolean
      mode: {enum: [disabled, token]}
      secretName: *string

  AutoscalerOptions:
    type: object
    additionalProperties: false
    properties:
      args: *strings
      command: *strings
      env: false
      envFrom: false
      idleTimeoutSeconds: *integer
      image: *string
      imagePullPolicy: *string
      resources: false
      securityContext: false
      upscalingMode: {enum: [Default, Aggressive, Conservative]}
      version: {enum: [v1, v2]}
      volumeMounts: false

  HeadGroupSpec:
    type: object
    additionalProperties: false
    required: [template]
    properties:
      enableIngress: *boolean
      headService: false
      ingressOptions: false
      labels: *string-map
      rayStartParams: *string-map
      resources: *string-map
      serviceType: *string
      template: *kubernetes

  WorkerGroupSpec:
    type: object
    additionalProperties: false
    required: [groupName, template]
    properties:
      groupName: *string
      idleTimeoutSeconds: *integer
      labels: *string-map
      maxReplicas: *integer
      minReplicas: *integer
      numOfHosts: *integer
      priority: *integer
      rayStartParams: *string-map
      replicas: *integer
      resources: *string-map
      scaleStrategy: {type: object, additionalProperties: false, properties: {workersToDelete: *strings}}
      suspend: *boolean
      template: *kubernetes
