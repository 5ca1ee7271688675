# Runs all_reduce_perf on two p5.48xlarge nodes, through Kubeflow's MPI operator. Build the image
# with examples/Dockerfile, from a base image that also has sshd and nccl-tests.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: all-reduce-perf
spec:
  slotsPerWorker: 8
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: your-image
              command: [mpirun, --allow-run-as-root, -n, "16", -x, PATH, -x, LD_LIBRARY_PATH,
                        -x, NCCL_NET_PLUGIN, -x, NCCL_NET, -x, NCCL_DEBUG=WARN,
                        all_reduce_perf, -b, "8", -e, 2G, -f, "2", -g, "1"]
    Worker:
      replicas: 2
      template:
        spec:
          initContainers:
            - name: doctor
              image: your-image
              command: [weft, doctor, --local]
              resources: &node
                limits: {nvidia.com/gpu: 8, vpc.amazonaws.com/efa: 32}
          containers:
            - name: worker
              image: your-image
              resources: *node
              volumeMounts: [{name: shm, mountPath: /dev/shm}]
          volumes: [{name: shm, emptyDir: {medium: Memory}}]
