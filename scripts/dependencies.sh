# shellcheck shell=bash
# Installs what ./dev needs on Debian or Ubuntu: packages through apt, and NVIDIA's own wheels
# unpacked into .deps, which needs no root and touches nothing else.

deps=$PWD/.deps
export PATH=$PATH:$deps/bin

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    echo "dev: there is no sudo; run this as root and try again: $*" >&2
    exit 1
  fi
}

have_package() {
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

refresh_apt() {
  if ! command -v apt-get >/dev/null; then
    echo "dev: only Debian and Ubuntu are set up automatically; see docs/development.md" >&2
    exit 1
  fi
  [[ -n ${apt_is_fresh:-} ]] || as_root apt-get update -qq
  apt_is_fresh=yes
}

apt_offers() {
  have_package "$1" && return
  apt-cache show "$1" >/dev/null 2>&1 && return
  refresh_apt
  apt-cache show "$1" >/dev/null 2>&1
}

need_packages() {
  local package missing=()
  for package in "$@"; do have_package "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0
  echo "dev: installing with apt: ${missing[*]}"
  refresh_apt
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    "${missing[@]}" >/dev/null
}

need_wheels() {
  local requirement download
  for requirement in "$@"; do
    [[ -e $deps/unpacked/$requirement ]] && continue
    python3 -m pip --version >/dev/null 2>&1 || need_packages python3-pip ca-certificates
    echo "dev: unpacking into .deps, from PyPI: $requirement"
    download=$(mktemp -d)
    python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary=:all: \
      --python-version 3.12 --dest "$download" "$requirement"
    mkdir -p "$deps/unpacked"
    python3 -m zipfile --extract "$download"/*.whl "$deps"
    rm -r "$download"
    find "$deps" -path '*/bin/*' -type f -exec chmod +x {} +
    touch "$deps/unpacked/$requirement"
  done
}

# Prints the first installed CUDA 13 toolkit that has all of these files.
system_cuda_with() {
  local root file
  for root in "${LANEWISE_CUDA_HOME:-}" "${CUDA_HOME:-}" /usr/local/cuda; do
    grep -qs '^#define CUDA_VERSION 13' "$root/include/cuda.h" || continue
    for file in "$@"; do [[ -e $root/$file ]] || continue 2; done
    echo "$root"
    return
  done
  return 1
}

have_llvm() {
  [[ -e /usr/lib/llvm-22/lib/cmake/llvm/LLVMConfig.cmake ]]
}

need_build_tools() {
  need_packages g++ cmake ninja-build ccache libfmt-dev libxxhash-dev libcli11-dev libgtest-dev \
    nlohmann-json3-dev libdlpack-dev
  if apt_offers llvm-22-dev; then
    need_packages llvm-22-dev zlib1g-dev libzstd-dev
  else
    echo "dev: apt has no llvm-22-dev here, so kernels will compile through NVRTC alone"
  fi
  if ! system_cuda_with bin/ptxas include/nvrtc.h include/cccl nvvm/libdevice >/dev/null; then
    need_wheels nvidia-cuda-runtime==13.0.96 nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-nvcc==13.0.88 \
      nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85
  fi
  need_wheels nvidia-cutlass==4.2.0.0
}

need_disassembler() {
  command -v nvdisasm >/dev/null && return
  need_wheels nvidia-cuda-nvdisasm==13.2.86
  mkdir -p "$deps/bin"
  ln -sf "$deps/nvidia/cu13/bin/nvdisasm" "$deps/bin/nvdisasm"
}

need_vendor_libraries() {
  need_packages libbenchmark-dev libcminpack-dev
  system_cuda_with include/cublasLt.h >/dev/null || need_wheels nvidia-cublas==13.1.0.3
  system_cuda_with include/cudnn.h >/dev/null || need_wheels nvidia-cudnn-cu13==9.19.0.56
  need_wheels nvidia-cudnn-frontend==1.18.0
}

# Sets `clang` to the suffix of its programs.
need_clang() {
  clang=
  if apt_offers clang-22; then clang=-22; fi
  need_packages "clang$clang" "libclang-rt$clang-dev" git
}

need_python_packages() {
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
  [[ -e $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
    need_packages python3-dev
}

# The ends of the range of PyTorch that the package claims.
oldest_torch=2.11.0
newest_torch=2.16.0

# Makes a folder of .deps a virtual environment with these packages.
need_venv() {
  local venv=$deps/$1 packages=("${@:2}" transformers~=5.27.0 numpy nanobind pytest)
  [[ $(cat "$venv/holds" 2>/dev/null) == "${packages[*]}" ]] && return
  need_python_packages
  echo "dev: installing into .deps/$1, from PyPI (about 5 GB): ${packages[*]}"
  python3 -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${packages[@]}"
  echo "${packages[*]}" >"$venv/holds"
}

need_python() {
  need_venv venv "torch==$oldest_torch" scikit-build-core mypy~=2.5.0
}

need_newest_torch() {
  need_venv venv-newest "torch==$newest_torch"
}

need_linters() {
  local tool
  need_packages shellcheck
  need_wheels ruff==0.14.0
  mkdir -p "$deps/bin"
  ln -sf "$deps"/ruff-0.14.0.data/scripts/ruff "$deps/bin/ruff"
  chmod +x "$deps/bin/ruff"
  for tool in clang-format clang-tidy; do
    command -v "$tool-22" >/dev/null && continue
    if apt_offers "$tool-22"; then
      need_packages "$tool-22"
    else
      need_wheels "$tool~=22.1"
      ln -sf "$deps/${tool/-/_}/data/bin/$tool" "$deps/bin/$tool-22"
    fi
  done
}
