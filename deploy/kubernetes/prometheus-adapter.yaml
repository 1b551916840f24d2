# Helm values for prometheus-adapter, which give the autoscalers each backend's queue depth.
# Every replica reports the whole farm, hence `max`; an empty queue has no series, hence `vector(0)`.
rules:
  external:
    - seriesQuery: hlo2trt_queued_builds
      resources: { namespaced: false }
      name: { as: hlo2trt_waiting_rtx_builds }
      metricsQuery: sum(max by (gpu) (hlo2trt_startable_builds{backend="tensorrt-rtx"})) or vector(0)
    - seriesQuery: hlo2trt_queued_builds
      resources: { namespaced: false }
      name: { as: hlo2trt_waiting_classic_builds }
      metricsQuery: sum(max by (gpu) (hlo2trt_startable_builds{backend="tensorrt"})) or vector(0)
