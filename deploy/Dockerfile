# For machines that are not Linux, where scripts/image does not run. No test builds this file.
# From the repository's root: docker build -f deploy/Dockerfile -t berth:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo rustc --release --locked -p berth --bin berth -- -C target-feature=+crt-static && \
    cp target/release/berth /berth

FROM scratch
COPY --from=build /berth /usr/local/bin/berth
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/berth"]
