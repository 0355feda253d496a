FROM python:3.15-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY app app
COPY migrations migrations
# Such as "langgraph,providers".
ARG EXTRAS=""
RUN python -m venv --without-pip /opt/stepwell \
    && pip --python /opt/stepwell/bin/python install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.15-slim
COPY --from=build /opt/stepwell /opt/stepwell
RUN useradd --uid 10001 --create-home stepwell && install -d -o stepwell /project
COPY examples /project
WORKDIR /project
USER 10001
# On this address the server starts only with STEPWELL_API_KEYS, an auth handler or --no-auth.
ENV PATH=/opt/stepwell/bin:$PATH PYTHONUNBUFFERED=1 STEPWELL_HOST=0.0.0.0 STEPWELL_PORT=2024
EXPOSE 2024
HEALTHCHECK --interval=10s --start-period=30s \
    CMD python -c "import urllib.request; urllib.request.urlopen('http://127.0.0.1:$STEPWELL_PORT/ok', timeout=5)"
ENTRYPOINT ["stepwell"]
CMD ["serve"]
