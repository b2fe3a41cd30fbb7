#!/usr/bin/env bash
# Becomes `run` in the bundle.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# cuDNN and cuBLAS are often installed only as Python wheels.
wheel_folders() {
  python3 - 2>/dev/null <<'PYTHON' || true
import glob, nvidia
print(":".join(lib for root in nvidia.__path__ for lib in glob.glob(root + "/*/lib")))
PYTHON
}

command=${1:-}
(($# == 0)) || shift
folders=("$here/lib")
[[ -z ${LD_LIBRARY_PATH:-} ]] || folders+=("$LD_LIBRARY_PATH")
case $command in
  demo | gallery) program=lanewise_$command ;;
  test) program=lanewise_tests ;;
  random) program=lanewise_differential ;;
  tool) program=lanewise ;;
  host) program=lanewise_bench_host ;;
  race)
    program=../pytorch/gallery.py
    set -- "$here/lib/liblanewise_gallery_calls.so" "$@"
    ;;
  bench | fit)
    program=lanewise_$command
    mapfile -t -O "${#folders[@]}" folders < <(wheel_folders)
    folders+=("${CUDA_HOME:-/usr/local/cuda}/lib64")
    ;;
  *)
    echo "usage: run demo|gallery|test|random|bench|race|fit|host|tool [ARGUMENT...]"
    [[ $command == --help ]]
    exit
    ;;
esac
LD_LIBRARY_PATH=$(IFS=:; echo "${folders[*]}") exec "$here/bin/$program" "$@"
