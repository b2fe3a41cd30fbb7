#!/usr/bin/env bash
# Holds the library in build/ to the promises made to each release in tests/releases/: its programs
# build and run unchanged, its C structs are read as it meant them, and its tuning files are used.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
releases=$root/tests/releases
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
link=("-L$root/build/lib" -llanewise "-Wl,-rpath,$root/build/lib")

for archive in "$releases"/*.tar.gz; do
  release=$(basename "$archive" .tar.gz)
  mkdir "$work/$release"
  cd "$work/$release"
  tar -xzf "$archive"

  sed 's/.*/#include <&>/' "$releases/$release-headers.txt" | c++ -std=c++20 "-I$root/include" -fsyntax-only -x c++ -
  # Hidden visibility, as in a Python module, is the harder case for what must be shared.
  # shellcheck disable=SC2016 # The inner shell expands them.
  printf '%s\n' examples/{demo,first_kernel,planted_faults}.cpp examples/lessons/*.cpp |
    xargs -P "$(nproc)" -I {} bash -c 'c++ -std=c++20 -fvisibility=hidden "$@" -o "$1.run" && "./$1.run" >"$1.log" 2>&1 ||
      { cat "$1.log"; exit 1; }' build {} "-I$root/include" "${link[@]}"

  # With the release's own header, as a binary from then would have had.
  for source in examples/from_c.c "$releases/padded_structs.c"; do
    cc -std=c11 -Iinclude "$source" "${link[@]}" -o from_c
    ./from_c >from_c.log || { cat from_c.log && false; }
  done

  c++ -std=c++20 "-I$root/include" "$releases/tuned_calls.cpp" "${link[@]}" -o tuned_calls
  ./tuned_calls read "$releases/$release-tunings.json"
  echo "release $release: its headers, examples, C structs and tuning file all work"
done

# C's functions, and C++'s names under this version's namespace, less the private ones.
abi=$(sed -n 's/^#define LANEWISE_ABI //p' "$root/include/lanewise/version.hpp")
nm -DC --defined-only --format=just-symbols "$root/build/lib/liblanewise.so" |
  sed -E 's/^(typeinfo|typeinfo name|vtable) for //' >exported
if grep -vE "^lanewise(_[a-z0-9_]+$|::$abi::)" exported ||
  grep -E "^lanewise::$abi::(kernels|levels|support|reference|detail)::" exported |
  grep -vE '::detail::(BlockMethods::|ForeignFunctions::|state_of|active_tracer$|traces_started$)'; then
  echo "the library should not export those" >&2
  exit 1
fi
echo "the library exports $(wc -l <exported) symbols"
