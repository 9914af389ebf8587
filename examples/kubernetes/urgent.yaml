# A job file, not a manifest. On Kubernetes its pods get RANK, WORLD_SIZE and MASTER_ADDR.
name: urgent
queue: research
priority: 10
podSets:
  - name: worker
    count: 2
    image: busybox:1.36
    command: [sleep, "3"]
    requests: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 4}
