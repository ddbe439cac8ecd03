# A study on KubeRay 1.7 and EKS; docs/cluster.md leads through it. Replace ROLE_ARN, BUCKET and REGISTRY.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lsam
  annotations:
    # The pods' only way into the bucket. KubeRay adds the autoscaler's Kubernetes rights to this account.
    eks.amazonaws.com/role-arn: ROLE_ARN
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lsam-search
spec:
  # The cluster has no GPU when the driver starts, so the driver must be told to ask for one and to wait.
  entrypoint: >-
    lsam grid /opt/lsam/studies/search.toml --out s3://BUCKET/search
    --gpus-per-trial 0.25 --wait-for-nodes 30m
  backoffLimit: 3 # Each retry is a new cluster, on which the same command resumes from the bucket.
  # The operator needs a longer RAYJOB_STATUS_CHECK_TIMEOUT_SECONDS for that to hold; see docs/cluster.md.
  shutdownAfterJobFinishes: true

  # This pod holds the driver's log, and losing it too often fails the job.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      nodeSelector: &on-demand
        eks.amazonaws.com/capacityType: ON_DEMAND
      containers:
        - name: submitter
          image: &image REGISTRY/lsam:ray2.61.0
          imagePullPolicy: Always # A rebuilt image keeps its tag, and all nodes must run the same code.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}

  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # KubeRay draws a token for each cluster and keeps it in a Secret.
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300 # The first GPU idles while the driver uploads the tables.

    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # The driver runs here, and no trial does.
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        spec:
          serviceAccountName: lsam
          restartPolicy: Never
          nodeSelector: *on-demand
          containers:
            - name: head
              image: *image
              imagePullPolicy: Always
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 40Gi}
                limits: {memory: 16Gi}

    workerGroupSpecs:
      - groupName: gpu
        replicas: 0 # KubeRay would hold the job back until this many spot pods were ready.
        minReplicas: 0
        maxReplicas: 16
        labels:
          lsam/cpu-jobs: "false" # Or the autoscaler would start these for CPU jobs, once the CPU group is full.
        rayStartParams:
          num-cpus: "4" # One for each of a card's four trials.
        template:
          spec:
            serviceAccountName: lsam
            restartPolicy: Never
            nodeSelector: &spot
              eks.amazonaws.com/capacityType: SPOT
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                imagePullPolicy: Always
                env: *env
                resources: # Fits a node of 8 vCPUs, 32 GiB and one card.
                  requests: {cpu: "6", memory: 24Gi, ephemeral-storage: 40Gi, nvidia.com/gpu: "1"}
                  limits: {memory: 24Gi, nvidia.com/gpu: "1"}

      # Gaps, imputation and LightGBM.
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams:
          num-cpus: "14"
        template:
          spec:
            serviceAccountName: lsam
            restartPolicy: Never
            nodeSelector: *spot
            containers:
              - name: worker
                image: *image
                imagePullPolicy: Always
                env: *env
                resources: # Fits a node of 16 vCPUs and 64 GiB.
                  requests: {cpu: "14", memory: 48Gi, ephemeral-storage: 40Gi}
                  limits: {memory: 48Gi}
