FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin brooklet

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --home-dir /brooklet brooklet \
    && install -d -o brooklet -g brooklet /brooklet /brooklet/data /brooklet/rules /brooklet/etc \
    && ln -s brooklet /kuiper
COPY --from=build /source/target/release/brooklet /usr/local/bin/brooklet

USER 10001
WORKDIR /brooklet
# A compose file for eKuiper mounts under /kuiper. The volume is one level up, so that such a mount is always laid over it.
VOLUME /brooklet
# Inside a container, loopback cannot be reached from outside. So each listener needs credentials, or a place in
# BROOKLET_ALLOW_ANONYMOUS. BROOKLET_BROKER takes the place of the MQTT listener.
ENV BROOKLET_HTTP=0.0.0.0:9081 BROOKLET_MQTT_LISTEN=0.0.0.0:1883 BROOKLET_PUSH_LISTEN=0.0.0.0:10081
EXPOSE 9081 1883 10081
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["brooklet", "ping"]
ENTRYPOINT ["brooklet"]
CMD ["serve"]
