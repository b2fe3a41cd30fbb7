#!/usr/bin/env bash
# Builds and runs a user's project outside the checkout, in each way that Lanewise is delivered.
# `./dev packages` runs it, after building.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
clang=${1:?give the suffix of the Clang to use, such as -22}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir user
cp "$root"/tests/{packaging/CMakeLists.txt,dsl/header_only.cpp} "$root"/examples/{demo.cpp,first_kernel.cpp,from_c.c} user
LANEWISE_CUDA_HOME=$(sed -n 's/^LANEWISE_CUDA_HOME:PATH=//p' "$root/build/CMakeCache.txt")
export LANEWISE_CUDA_HOME LANEWISE_CACHE_DIR=$work/cache

try() {
  echo "== $1"
  CC=$2 CXX=$3 cmake -S user -B "$1" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "${@:4}" >/dev/null
  cmake --build "$1" --target programs --parallel "$(nproc)" -- --quiet
  ctest --test-dir "$1" --output-on-failure --no-tests=error | tail -n 20
}

cmake --install "$root/build" --prefix first-place >/dev/null
mv first-place "moved away"
if grep -rlF "$root" "moved away"/lib*/cmake; then
  echo "the installed package names the checkout" >&2
  exit 1
fi
try install-gcc gcc g++ "-DCMAKE_PREFIX_PATH=$work/moved away"

cpack --config "$root/build/CPackConfig.cmake" -B archive >/dev/null
tar -xzf archive/lanewise-*.tar.gz
unpacked=$(echo "$work"/lanewise-*)
try archive-clang "clang$clang" "clang++$clang" "-DCMAKE_PREFIX_PATH=$unpacked"
"$unpacked/bin/lanewise" emit softmax --form cubin -o softmax.cubin

try git-clang-without-llvm "clang$clang" "clang++$clang" "-DGIT_URL=file://$root" \
  "-DGIT_TAG=$(git -C "$root" rev-parse HEAD)" -DLANEWISE_WITH_LLVM=OFF -DLANEWISE_BUILD_TOOLS=ON
cmake --build git-clang-without-llvm --target lanewise_cli -- --quiet
git-clang-without-llvm/_deps/lanewise-build/bin/lanewise emit gemm --form cubin -o gemm.cubin
