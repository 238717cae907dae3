# UNTESTED: this file has not been run. The package that it builds and installs is tested.
# From the top of the checkout: docker build -f packaging/Dockerfile -t keyweir .
FROM debian:12-slim AS build
COPY . /src
RUN /src/packaging/build-deb /out

FROM debian:12-slim
COPY --from=build /out /out
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates /out/keyweir_*.deb \
    && rm -rf /out /var/lib/apt/lists/*
USER 65534:65534
ENV LANG=C.UTF-8
EXPOSE 6380 9380
ENTRYPOINT ["keyweir", "--listen", "0.0.0.0:6380", "--metrics", "0.0.0.0:9380"]
CMD ["--config", "/etc/keyweir/policy.ini"]
