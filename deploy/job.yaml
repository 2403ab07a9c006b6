# A Job with sievefs as a native sidecar, for Kubernetes 1.29 or later. The sidecar starts before
# the job, and is stopped after it.
#
# Build the image from the Dockerfile and make it available to the nodes. The claim "store" is the
# backing directory, which the job's user must be able to write.
apiVersion: batch/v1
kind: Job
metadata:
  name: sievefs-example
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 300 # long enough to drain --memory to the store
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: store}
        - name: sievefs
          emptyDir: {}
      initContainers:
        - name: mountpoint
          image: debian:12-slim
          command: [mkdir, -p, /sievefs/data]
          volumeMounts:
            - {name: sievefs, mountPath: /sievefs}
        - name: sievefs
          image: sievefs
          imagePullPolicy: IfNotPresent
          restartPolicy: Always # this is what makes it a sidecar
          args: [mount, --allow-other, --memory=256MiB, --listen=:9464, /store, /sievefs/data]
          securityContext:
            privileged: true # Kubernetes demands it for Bidirectional; it also provides /dev/fuse
          ports:
            - {name: metrics, containerPort: 9464}
          # There is no liveness probe: /healthz also fails while the store does, and a restart
          # would then discard data that is waiting to be retried.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 60
          resources:
            # No CPU limit: under two CPUs sievefs does not poll, and small writes are slower.
            requests: {cpu: "1", memory: 384Mi}
            limits: {memory: 384Mi}
          volumeMounts:
            - {name: store, mountPath: /store}
            - {name: sievefs, mountPath: /sievefs, mountPropagation: Bidirectional}
      containers:
        # Put your own program here. This one writes 64 bytes in every 256.
        - name: job
          image: debian:12-slim
          command:
            - perl
            - -e
            - |
              open F, ">", "/sievefs/data/records" or die "open failed";
              for my $i (0 .. 9999) { sysseek F, 256 * $i, 0; syswrite F, "x" x 64 or die "write failed" }
              close F or die "close failed";
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The mountpoint's parent, so that the job sees the new mount if the sidecar restarts.
            - {name: sievefs, mountPath: /sievefs, mountPropagation: HostToContainer}
