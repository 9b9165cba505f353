# Two images: `runtime` runs apps and is the base for yours, and `operator` runs the operator. See `make images`.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim

FROM ${BASE_IMAGE} AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1


# Lists the dependencies, so that the layers that hold them are rebuilt only when those lists change.
FROM base AS requirements
COPY pyproject.toml constraints.txt tools/requirements.py /requirements/
RUN cd /requirements \
    && python requirements.py avro protobuf json-schema > runtime.txt \
    && python requirements.py operator > operator.txt \
    && rm pyproject.toml requirements.py


FROM base AS wheel
COPY constraints.txt /source/
RUN pip install --constraint /source/constraints.txt hatchling
COPY pyproject.toml README.md LICENSE /source/
COPY runtime /source/runtime
COPY operator /source/operator
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheel /source


# The root file system is read-only in a pod, so whatever is not compiled here is compiled again at every start.
# pip compiles what it installs, but the official Python images come without the standard library's bytecode.
FROM base AS runtime-dependencies
COPY --from=requirements /requirements/constraints.txt /requirements/runtime.txt /usr/local/share/tailrace/
RUN cd /usr/local/share/tailrace \
    && pip install --constraint constraints.txt --requirement runtime.txt \
    && python -m compileall -q -j 0 -x 'site-packages|/tests?/' "$(python -c 'import os; print(os.path.dirname(os.__file__))')" \
    && echo 'tailrace:x:65532:65532::/app:/sbin/nologin' >> /etc/passwd \
    && echo 'tailrace:x:65532:' >> /etc/group \
    && install -d -o 65532 -g 65532 /var/lib/tailrace


FROM runtime-dependencies AS operator-dependencies
COPY --from=requirements /requirements/operator.txt /usr/local/share/tailrace/
RUN cd /usr/local/share/tailrace && pip install --constraint constraints.txt --requirement operator.txt


FROM operator-dependencies AS operator
COPY --from=wheel /wheel /tmp/wheel
RUN pip install --no-deps /tmp/wheel/*.whl && rm -r /tmp/wheel
# kopf asks for the user's name, and a cluster may run the pod under an id that /etc/passwd does not list.
ENV USER=tailrace
USER 65532:65532
CMD ["tailrace-operator"]


FROM runtime-dependencies AS runtime
COPY --from=wheel /wheel /tmp/wheel
RUN pip install --no-deps /tmp/wheel/*.whl && rm -r /tmp/wheel
# Modules are imported from the working directory.
WORKDIR /app
USER 65532:65532
EXPOSE 8080
CMD ["tailrace", "--help"]
