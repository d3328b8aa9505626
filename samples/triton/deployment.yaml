# Serves a signed bundle from a registry, in place of the one in the Dockerfile's image. It needs
# image volumes (Kubernetes 1.33 with the ImageVolume feature, or later), and before it:
#     migx-aot sign model.migx --key release
#     migx-aot push model.migx registry.example.com/team/digits-model:v1 --image
#     kubectl create configmap release-keys --from-file=release.pub
# This file has not been run; docs/triton.md says what has.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: digits
spec:
  replicas: 2
  selector:
    matchLabels: {app: digits}
  template:
    metadata:
      labels: {app: digits}
    spec:
      containers:
        - name: triton
          image: registry.example.com/team/digits:v1
          args:
            - tritonserver
            - --model-repository=/models
            - --backend-config=migx,trust=/keys/release.pub
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          startupProbe:
            httpGet: {path: /v2/health/ready, port: http}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
          resources:
            # The loader starts as many threads as this limit allows.
            limits: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: model, mountPath: /models/digits/1, readOnly: true}
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: model
          image: {reference: "registry.example.com/team/digits-model:v1"}
        - name: keys
          configMap: {name: release-keys}
---
apiVersion: v1
kind: Service
metadata:
  name: digits
spec:
  selector: {app: digits}
  ports:
    - {name: http, port: 8000}
    - {name: grpc, port: 8001}
