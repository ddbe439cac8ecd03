# A cluster on EC2 for Ray's launcher; docs/cluster.md leads through it. Replace REGISTRY and AMI_ID.
cluster_name: lsam
auth_mode: token # `ray up` copies this machine's token to the nodes, and draws one if there is none.
max_workers: 24
idle_timeout_minutes: 5

metadata:
  # Ray does not read this. Submit it as a job once the cluster is up, with your own BUCKET.
  entrypoint: >-
    lsam grid /opt/lsam/studies/search.toml --out s3://BUCKET/search
    --gpus-per-trial 0.25 --wait-for-nodes 30m

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/lsam:ray2.61.0
  container_name: lsam
  pull_before_run: true
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # The driver runs here, and no trial does.
    node_config:
      InstanceType: m6i.2xlarge
      # Ubuntu with Docker, the AWS CLI, and NVIDIA's driver and container toolkit. Ray's default is Ubuntu 18.04.
      ImageId: &ami AMI_ID
      IamInstanceProfile: {Name: lsam-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}

  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 4, GPU: 1} # A CPU for each of a card's four trials.
    labels: {lsam/cpu-jobs: "false"} # Or the autoscaler would start these for CPU jobs, once the CPU type is full.
    docker:
      worker_run_options: [--gpus all]
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *ami
      IamInstanceProfile: {Name: lsam-worker}
      BlockDeviceMappings: *disk

  # Gaps, imputation and LightGBM.
  cpu:
    min_workers: 1
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      InstanceType: m6i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *ami
      IamInstanceProfile: {Name: lsam-worker}
      BlockDeviceMappings: *disk

# For an image in ECR; remove it for a public one.
initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin REGISTRY

# The image has everything. Left out, these would take Ray's defaults, which install packages.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --num-cpus=0 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
