FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/limiterd /usr/local/bin/limiterd
ENV LIMITERD_LISTEN=0.0.0.0:50051 LIMITERD_METRICS_LISTEN=0.0.0.0:9464
EXPOSE 50051 9464
ENTRYPOINT ["limiterd"]
CMD ["serve"]
