# One machine, for callers on that machine: docker compose -f deploy/compose.yaml up --build --wait
name: midas

services:
  midas:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      MIDAS_REDIS: redis://redis:6379
      MIDAS_WORKERS: ${MIDAS_WORKERS:-1}
      # Only while the ports below are published on loopback. To publish them further, see docs/deploy.md.
      MIDAS_INSECURE: "true"
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:9090:9090
    networks: [default, store]
    depends_on:
      redis:
        condition: service_healthy
    stop_grace_period: 25s
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  redis:
    image: redis:7.2-alpine
    # No words reach the disk. When it is full, it refuses writes and forgets nothing.
    command: [redis-server, --save, "", --maxmemory, 1gb, --maxmemory-policy, noeviction]
    networks: [store]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
    restart: unless-stopped
    user: redis
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

networks:
  store:
    internal: true
