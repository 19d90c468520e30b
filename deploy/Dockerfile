# From the root of the repository: docker build -f deploy/Dockerfile -t deltaline .
ARG BUILDER=rust:1.100-bookworm
ARG RUNTIME=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin deltaline \
    && install -D --strip target/release/deltaline /out/deltaline \
    && mkdir -p /out/debezium/data

FROM ${RUNTIME}
COPY --from=build /out/deltaline /usr/local/bin/deltaline
# The folder and the user id are those of Debezium Server's image, so that its config and its volume go on working.
COPY --from=build --chown=185:0 /out/debezium /debezium
WORKDIR /debezium
USER 185:0
EXPOSE 8080 9464
ENTRYPOINT ["/usr/local/bin/deltaline"]
CMD ["produce"]
