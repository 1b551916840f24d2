# A farm that builds TensorRT for RTX engines. docs/deployment.md tells what it needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: hlo2trt
resources:
  - api.yaml
  - workers.yaml

# Settings that every pod shares.
configMapGenerator:
  - name: hlo2trt
    literals:
      - HLO2TRT_MAX_STORAGE_BYTES=500GiB
      - HLO2TRT_MAX_BUILD_SECONDS=3600
      - HLO2TRT_MAX_UPLOAD_BYTES=16GiB
