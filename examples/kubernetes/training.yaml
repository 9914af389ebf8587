# Three objects that are created and removed together. No cluster needs the AppWrapper controller.
apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata:
  name: training
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  components:
    - template:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: training}
        data: {EPOCHS: "90"}
    - template:
        apiVersion: v1
        kind: Service
        metadata: {name: training}
        spec:
          clusterIP: None
          selector: {job-name: training}
    - template:
        apiVersion: batch/v1
        kind: Job
        metadata: {name: training}
        spec:
          completionMode: Indexed
          parallelism: 2
          completions: 2
          template:
            spec:
              restartPolicy: Never
              subdomain: training
              containers:
                - name: main
                  image: busybox:1.36
                  command: [sleep, "3600"]
                  envFrom:
                    - configMapRef: {name: training}
                  resources:
                    limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 8}
