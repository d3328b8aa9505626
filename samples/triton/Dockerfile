# Triton with the migx back end and the digits model. Build it from the repository's root:
#     docker build -f samples/triton/Dockerfile -t digits .
# This file has not been run; docs/triton.md says what has.

# Debian 11's C library is older than that of Triton's image, so the library loads there.
FROM rust:1.95-bullseye AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p migx-aot -p migx-triton
RUN mkdir -p /models/digits/1 \
    && cp samples/triton/config.pbtxt /models/digits \
    && target/release/migx-aot build samples/digits/model.onnx -o /models/digits/1/model.migx

FROM nvcr.io/nvidia/tritonserver:24.10-py3
COPY --from=build /source/target/release/libtriton_migx.so /opt/tritonserver/backends/migx/
COPY --from=build /models /models
USER triton-server
CMD ["tritonserver", "--model-repository=/models"]
