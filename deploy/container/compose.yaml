# An owner, a producer and two consumers, as three users who share only the socket's folder.
#   docker compose -f deploy/container/compose.yaml up --build
name: baton

x-peer: &peer
  build:
    context: ../..
    dockerfile: deploy/container/Dockerfile
  network_mode: none
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped
  volumes: [socket:/run/baton]
  gpus: all

services:
  owner:
    <<: *peer
    command: serve demo --backend cuda-vmm --socket /run/baton/demo --group 10001
    # It waits up to ten seconds for unfinished jobs.
    stop_grace_period: 20s
    healthcheck:
      test: [CMD, baton, status, --socket, /run/baton/demo]

  producer:
    <<: *peer
    user: "10002:10001"
    command: produce demo --attach --socket /run/baton/demo

  consumer:
    <<: *peer
    user: "10003:10001"
    command: consume demo --stay --socket /run/baton/demo
    scale: 2

volumes:
  socket:
