# Two teams share two clusters for a day. Try: dispatcher simulate examples/scenario.yaml --report report.html
clusters:
  - name: campus
    nodes:
      - {name: gpu, count: 4, resources: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}
  - name: cloud
    cost: 3
    nodes:
      - {name: gpu, count: 2, resources: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}

queues:
  - {name: vision, weight: 2}
  - {name: speech, weight: 1, reclaimFreelyFor: 30d}

jobs:
  # Speech borrows the whole fleet at night,
  - name: sweep
    queue: speech
    copies: 300
    every: 30s
    runtime: 2h
    timeLimit: 3h
    podSets: [{name: trial, requests: {cpu: 4, memory: 32Gi, nvidia.com/gpu: 1}}]
  # and vision takes its two thirds back in the morning.
  - name: train
    queue: vision
    copies: 6
    submit: 6h
    every: 40m
    runtime: 3h
    podSets: [{name: worker, count: 2, requests: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 8}}]

events:
  - {at: 12h, cluster: cloud, action: cordon}
  - {at: 15h, cluster: cloud, action: uncordon}
