# Three unequal clusters, all played by this machine, and two teams that share them three to one.
clusters:
  - name: campus
    nodes:
      - {name: gpu, count: 2, resources: {cpu: 4, memory: 32Gi, nvidia.com/gpu: 4}}
  - name: lab
    nodes:
      - {name: box, resources: {cpu: 2, memory: 8Gi}}
  - name: cloud
    cost: 3
    nodes:
      - {name: vm, count: 2, resources: {cpu: 3, memory: 16Gi}}

queues:
  - {name: research, weight: 3}
  - {name: analytics, weight: 1}
