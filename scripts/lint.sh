# The linters, for ./dev.

sources() {
  git ls-files --cached --others --exclude-standard "$@"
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
  sources '*.cpp' '*.hpp' '*.cu' '*.cuh' | xargs "clang-format-$llvm" --dry-run --Werror
  require_python ruff mypy numpy matplotlib
  sources '*.cpp' '*.hpp' '*.cu' '*.cuh' 'python/baton/*.py' |
    xargs "$python" scripts/check_layers.py
  "$python" -m ruff format --check --quiet
  "$python" -m ruff check --quiet
  "$python" -m mypy
  # Without the toolkit, the files that need its headers cannot be read.
  local unreadable='^$'
  grep -q '^CMAKE_CUDA_COMPILER:' "$build/CMakeCache.txt" || unreadable='/cuda/|/nvtx_'
  sources '*.cpp' | grep -Ev "$unreadable" |
    xargs -P "$(nproc)" -n 1 "clang-tidy-$llvm" --quiet -p "$build"
  tidy_cuda
}
