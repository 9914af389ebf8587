# An ordinary batch Job. Both of its pods start together, on whichever cluster has room.
apiVersion: batch/v1
kind: Job
metadata:
  name: first-job
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.36
          command: [sleep, "2"]
          resources:
            requests: {cpu: 100m, memory: 32Mi}
