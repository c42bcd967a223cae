#!/usr/bin/env bash
# Writes the Python stubs beside the .proto files. The generator is pinned, in an environment of its own, because its
# stubs load on protobuf 5, 6 and 7, while newer ones need 7 and Pipecat needs an older one.
set -euo pipefail
cd "$(dirname "$0")"
tools=../.tools/protoc
if [ ! -e "$tools/ready" ]; then
  python3 -m venv "$tools"
  "$tools/bin/pip" install --quiet grpcio-tools==1.66.2 mypy-protobuf==3.6.0
  touch "$tools/ready"
fi
PATH="$tools/bin:$PATH"
python -m grpc_tools.protoc -I. --python_out=. --mypy_out=. midas/v1/*.proto
python -m grpc_tools.protoc -I. --grpc_python_out=. --mypy_grpc_out=. midas/v1/dialog_acts.proto
