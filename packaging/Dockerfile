# From the top of the repository: docker build -f packaging/Dockerfile -t zooka .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked -p zooka

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 999 --create-home --home-dir /var/lib/zooka zooka
COPY --from=build /source/target/release/zooka /usr/local/bin/zooka
USER zooka
WORKDIR /var/lib/zooka
VOLUME /var/lib/zooka
ENV KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://localhost:9092 KAFKA_CONSOLE_LISTENER=0.0.0.0:9180
EXPOSE 9092 9180
ENTRYPOINT ["zooka"]
CMD ["start"]
