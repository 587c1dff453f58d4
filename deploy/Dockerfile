FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked
# Envoy Gateway and Istio run /bin/ratelimit.
RUN mkdir /links && ln -s /usr/local/bin/limiterd /links/ratelimit

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/limiterd /usr/local/bin/limiterd
COPY --from=build /links/ /bin/
# Other machines can reach it, so `serve` needs LIMITERD_TOKENS, or another way of saying who may call.
ENV LIMITERD_LISTEN=:50051 LIMITERD_METRICS_LISTEN=:9464
EXPOSE 50051 9464
ENTRYPOINT ["limiterd"]
CMD ["serve"]
