# One container, which serves the API and builds:
#
#   HLO2TRT_API_KEYS=... docker compose -f deploy/compose.yaml up --build --wait
name: hlo2trt

services:
  hlo2trt:
    image: hlo2trt:cpu
    build: { context: .., dockerfile: deploy/Dockerfile, target: cpu }
    environment:
      HLO2TRT_API_KEYS: ${HLO2TRT_API_KEYS:?set it to one or more keys, separated by commas}
      HLO2TRT_WORKERS: ${HLO2TRT_WORKERS:-2}
    ports:
      - ${PUBLISH:-127.0.0.1:8000}:8000
    volumes:
      - data:/data
    init: true
    restart: unless-stopped
    # Running builds get 25 seconds to end, and the last replies 10 more.
    stop_grace_period: 40s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]

volumes:
  data:
