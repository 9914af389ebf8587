# Four pods that start together or not at all, and find each other as PyTorch's would.
name: gang
queue: research
podSets:
  - name: worker
    count: 4
    requests: {cpu: 1, memory: 4Gi, nvidia.com/gpu: 2}
    command: [python, all_reduce.py]
