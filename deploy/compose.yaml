# sievefs as a sidecar of an unprivileged job.
#
#   mkdir -p /run/sievefs/data
#   STORE=/gluster/run SHARED=/run/sievefs docker compose -f deploy/compose.yaml run --rm job
#
# STORE is the backing directory, which the job's user must be able to write. SHARED carries the
# mount from one container to the other: it must be on a shared mount, and hold a directory "data".
services:
  sievefs:
    build: ..
    command: [mount, --allow-other, /store, /sievefs/data]
    devices: [/dev/fuse]
    cap_add: [SYS_ADMIN]
    security_opt: [apparmor=unconfined] # Docker's default profile forbids mount(2)
    network_mode: none
    restart: on-failure
    stop_grace_period: 5m # long enough to drain --memory to the store
    healthcheck:
      test: [CMD, sievefs, stats, /sievefs/data]
      interval: 5s
    volumes:
      - type: bind
        source: ${STORE:?name the backing directory}
        target: /store
      - type: bind
        source: ${SHARED:?name a directory on a shared mount}
        target: /sievefs
        bind: {propagation: rshared}

  # Put your own program here. This one writes 64 bytes in every 256.
  job:
    image: debian:12-slim
    command:
      - perl
      - -e
      - |
        open F, ">", "/sievefs/data/records" or die "open failed";
        for my $$i (0 .. 9999) { sysseek F, 256 * $$i, 0; syswrite F, "x" x 64 or die "write failed" }
        close F or die "close failed";
    user: "1000:1000"
    cap_drop: [ALL]
    network_mode: none
    depends_on:
      sievefs: {condition: service_healthy}
    volumes:
      # The mountpoint's parent, so that the job sees the new mount if the sidecar restarts.
      - type: bind
        source: ${SHARED:?name a directory on a shared mount}
        target: /sievefs
        bind: {propagation: rslave}
