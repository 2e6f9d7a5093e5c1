# The linters, for ./dev.

sources() {
  git ls-files --cached --others --exclude-standard "$@"
}

# It reads files in the build's groups, as each would spend seconds on the same standard headers.
# The build leaves out the fuzzers, and one of the two sides of the choice of CUDA.
tidy_cpp() {
  local built=$build/compile_commands.json
  {
    grep -oP "(?<=\"file\": \")($build/.*\.cxx|(?!$build/)$root/.*\.c(pp)?)(?=\")" "$built"
    sources 'tests/fuzz/*.cpp' shared/backend/no_cuda.cpp
  } | xargs -P "$(nproc)" -n 1 "clang-tidy-$llvm" --quiet -p "$build"
}

# Clang cannot take nvcc's command lines, so it reads CUDA files as the host side of CUDA.
tidy_cuda() {
  local toolkit
  toolkit=$(sed -n 's|^CMAKE_CUDA_COMPILER:[A-Z]*=\(.*\)/bin/nvcc$|\1|p' "$build/CMakeCache.txt")
  [[ -n $toolkit ]] || return 0
  sources '*.cu' | xargs -P "$(nproc)" -I{} "clang-tidy-$llvm" --quiet {} -- -x cuda -std=c++20 \
    --cuda-host-only --cuda-path="$toolkit" -nocudalib -Wno-unknown-cuda-version \
    -isystem "$toolkit/include/cccl" -I. -Ishared/include -Iproducer/include -Iconsumer/include \
    -Ishared/vector_add/include -Iconsumer/vector_add/include
}

lint() {
  require git=git "clang-format-$llvm=clang-format-$llvm" "clang-tidy-$llvm=clang-tidy-$llvm"
  require_mpi
  configure_everything
  local native=('*.c' '*.h' '*.cpp' '*.hpp' '*.cu' '*.cuh')
  sources "${native[@]}" | xargs "clang-format-$llvm" --dry-run --Werror
  require_python ruff mypy numpy matplotlib
  sources "${native[@]}" 'python/baton/*.py' | xargs "$python" scripts/check_layers.py
  "$python" -m ruff format --check --quiet
  "$python" -m ruff check --quiet
  "$python" -m mypy
  tidy_cpp
  tidy_cuda
}
