# A store, its bucket, and NVIDIA's Triton reading that bucket. For one machine only: every port is on loopback.
# docs/serving.md shows how to deploy to it.

x-store-image: &store-image
  ${STORE_IMAGE:-pgsty/silo:RELEASE.2026-10-26T00-00-00Z@sha256:7bb2aff6b89efe1cb1303c10fc21d579447434ed06649ac9ec05a5e2dbf30ad7}
x-user: &user ${STORE_USER:-tritonpack}
x-password: &password ${STORE_PASSWORD:-tritonpack-local}

services:
  store:
    image: *store-image
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: *user
      MINIO_ROOT_PASSWORD: *password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
      MC_HOST_here: http://127.0.0.1:9000
    ports: ["127.0.0.1:9000:9000"]
    volumes: [store:/data]
    healthcheck:
      test: [CMD, mc, ready, here]
      interval: 2s
      timeout: 5s
      retries: 30

  bucket:
    image: *store-image
    entrypoint: [mc]
    command: [mb, --ignore-existing, store/models]
    environment:
      MC_HOST_store: http://${STORE_USER:-tritonpack}:${STORE_PASSWORD:-tritonpack-local}@store:9000
    depends_on:
      store: { condition: service_healthy }

  triton:
    image: ${TRITON_IMAGE:-nvcr.io/nvidia/tritonserver:26.07-py3}
    # The repository is the bucket's root: Triton starts on an empty bucket, but not on an empty prefix.
    command:
      - tritonserver
      - --model-repository=s3://store:9000/models
      - --model-control-mode=explicit
      - --load-model=*
    environment:
      AWS_ACCESS_KEY_ID: *user
      AWS_SECRET_ACCESS_KEY: *password
      AWS_DEFAULT_REGION: us-east-1
      AWS_EC2_METADATA_DISABLED: "true"
    gpus: all
    shm_size: 1gb
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001", "127.0.0.1:8002:8002"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8000/v2/health/live"]
      interval: 5s
      timeout: 5s
      retries: 12
      start_period: 5m
    depends_on:
      bucket: { condition: service_completed_successfully }

volumes:
  store:
