# It needs more memory than a GPU node has.
apiVersion: batch/v1
kind: Job
metadata:
  name: report
  annotations:
    multicluster-dispatcher/queue: reports
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.36
          command: [sleep, "2"]
          resources:
            requests: {cpu: 8, memory: 200Gi}
