# A server with Postgres, for this machine only. After editing examples/, run `docker compose restart server`.
# `docker compose --profile replicas up` adds two API replicas behind a balancer on port 2025, and two workers.
services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: stepwell
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-stepwell}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: while the cluster is first set up, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stepwell]
      interval: 2s
      retries: 30
    restart: unless-stopped

  server: &server
    build: .
    # Before publishing the port beyond 127.0.0.1, drop --no-auth and set STEPWELL_API_KEYS.
    command: [serve, --no-auth]
    environment:
      STEPWELL_DATABASE_URL: postgresql://stepwell:${POSTGRES_PASSWORD:-stepwell}@postgres/stepwell
    ports:
      - 127.0.0.1:${STEPWELL_PORT:-2024}:2024
    volumes:
      - ./examples:/project:ro
    depends_on:
      postgres:
        condition: service_healthy
    stop_grace_period: 40s
    restart: unless-stopped

  api:
    <<: *server
    profiles: [replicas]
    ports: []
    deploy:
      replicas: 2

  worker:
    <<: *server
    profiles: [replicas]
    command: [worker]
    ports: []
    deploy:
      replicas: 2

  balancer:
    image: nginx:1.28-alpine
    profiles: [replicas]
    ports:
      - 127.0.0.1:${STEPWELL_BALANCER_PORT:-2025}:2024
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on: [api]
    restart: unless-stopped

volumes:
  postgres:
