# From the repository's root: docker build -f deploy/Dockerfile -t berth:0.1.0 .
# This file has never been built: the project's CI has no container engine.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p berth && cp target/release/berth /berth

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /berth /usr/local/bin/berth
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/berth"]
