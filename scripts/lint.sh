# The linters, for ./dev.

sources() {
  git ls-files --cached --others --exclude-standard "$@"
}

# It reads files in the build's groups, as each would spend seconds on the same standard headers.
tidy_cpp() {
  grep -oP "(?<=\"file\": \")($build/.*\.cxx|(?!$build/)$root/.*\.c(pp)?)(?=\")" \
    "$build/compile_commands.json" | xargs -P "$(nproc)" -n 1 "clang-tidy-$llvm" --quiet -p "$build"
  tidy_unbuilt -std=c++23 -DBATON_WITH_CUDA=0 \
    < <(sources 'tests/fuzz/*.cpp' shared/backend/no_cuda.cpp)
}

# tidy_unbuilt FLAGS: for the files on stdin, which have no command of the build's that clang can use.
tidy_unbuilt() {
  xargs -P "$(nproc)" -I{} "clang-tidy-$llvm" --quiet {} -- "$@" -I. \
    -I{shared,producer,consumer}/{,vector_add/}include
}

# Clang cannot take nvcc's command lines, so it reads CUDA files as the host side of CUDA.
tidy_cuda() {
  local toolkit
  toolkit=$(sed -n 's|^CMAKE_CUDA_COMPILER:[A-Z]*=\(.*\)/bin/nvcc$|\1|p' "$build/CMakeCache.txt")
  [[ -n $toolkit ]] || return 0
  sources '*.cu' | tidy_unbuilt -x cuda -std=c++20 --cuda-host-only --cuda-path="$toolkit" \
    -nocudalib -Wno-unknown-cuda-version -isystem "$toolkit/include/cccl"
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
