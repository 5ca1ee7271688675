# Runs a PyTorch job on two p5.48xlarge nodes, as a plain Kubernetes Job that needs no operator.
# Build the image with examples/Dockerfile.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      initContainers:
        - name: doctor
          image: your-image
          command: [weft, doctor, --local]
          resources: &node
            limits: {nvidia.com/gpu: 8, vpc.amazonaws.com/efa: 32}
      containers:
        - name: train
          image: your-image
          command: [sh, -c]
          args:
            - exec torchrun --nnodes=2 --nproc-per-node=8 --node-rank=$JOB_COMPLETION_INDEX
              --master-addr=train-0.train train.py
          resources: *node
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes: [{name: shm, emptyDir: {medium: Memory}}]
