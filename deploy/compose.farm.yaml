# A farm on one host: API replicas behind nginx, workers, PostgreSQL, Redis and an S3 store.
#
#   docker compose -f deploy/compose.farm.yaml up --build --wait [--scale worker=4]
#   docker compose -f deploy/compose.farm.yaml --profile gpu up --build --wait
#
# It needs HLO2TRT_API_KEYS, and FARM_PASSWORD (letters and digits) for the farm's own servers.
name: hlo2trt-farm

x-settings: &settings
  HLO2TRT_DATABASE_URL: postgresql://hlo2trt:${FARM_PASSWORD:?set it to letters and digits}@postgres/hlo2trt
  HLO2TRT_BROKER_URL: redis://:${FARM_PASSWORD}@redis
  HLO2TRT_STORAGE_URL: s3://hlo2trt
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: hlo2trt
  AWS_SECRET_ACCESS_KEY: ${FARM_PASSWORD}

x-process: &process
  image: hlo2trt:cpu
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }
    s3: { condition: service_healthy }
  init: true
  restart: unless-stopped
  # Running builds get 25 seconds to end, and the last replies 10 more.
  stop_grace_period: 40s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-worker: &worker
  <<: *process
  command: [worker]
  # The image's check asks the API, which a worker does not serve.
  healthcheck: { disable: true }

services:
  proxy:
    image: nginx:1.28-alpine
    ports:
      - ${PUBLISH:-127.0.0.1:8000}:8000
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:
      api: { condition: service_healthy }
    restart: unless-stopped

  api:
    <<: *process
    build: { context: .., dockerfile: deploy/Dockerfile, target: cpu }
    environment:
      <<: *settings
      HLO2TRT_API_KEYS: ${HLO2TRT_API_KEYS:?set it to one or more keys, separated by commas}
    deploy: { replicas: 2 }

  worker:
    <<: *worker
    pull_policy: never # `api` builds the image.
    environment:
      <<: *settings
      HLO2TRT_WORKERS: ${HLO2TRT_WORKERS:-2}
    deploy: { replicas: 2 }

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: hlo2trt:gpu
    build: { context: .., dockerfile: deploy/Dockerfile, target: gpu }
    environment:
      <<: *settings
      # TensorRT chooses kernels by timing them, so a build needs the GPU to itself.
      HLO2TRT_WORKERS: 1
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: hlo2trt
      POSTGRES_PASSWORD: ${FARM_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=hlo2trt]
      interval: 3s
      start_period: 60s
    restart: unless-stopped

  redis:
    image: redis:7-alpine
    # It keeps nothing: the queue is rebuilt from PostgreSQL.
    command: [redis-server, --save, "", --requirepass, "${FARM_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${FARM_PASSWORD}
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 3s
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.18
    # The bucket is made by its first upload.
    command: [mini, -dir=/data, -ip=s3, -webdav=false, -admin.ui=false]
    environment:
      AWS_ACCESS_KEY_ID: hlo2trt
      AWS_SECRET_ACCESS_KEY: ${FARM_PASSWORD}
    volumes:
      - s3:/data
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"]
      interval: 3s
      start_period: 60s
    restart: unless-stopped

volumes:
  postgres:
  s3:
