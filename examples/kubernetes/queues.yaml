# Volcano's Queues, which `dispatcher apply` takes as they are.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: research
spec:
  weight: 3
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: reports
spec:
  weight: 1
  capability: {cpu: "16"}
