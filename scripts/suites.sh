# The test suites, for ./dev.

run_ctest() {
  ctest --test-dir "$1" --output-on-failure --no-tests=error "${@:2}"
}

run_pytest() {
  "$python" -m pytest -q "$@"
}

require_systemd() {
  require systemctl=systemd unshare=util-linux mount=mount
}

test_gpu() {
  "$build/bin/baton" devices
  # One at a time where a test measures the card's free memory.
  local alone='^chaos\.|told_and_unmaps' log=$build/gpu-tests.log
  run_ctest "$build" -R /gpu -E "$alone" -j 6 | tee "$log"
  run_ctest "$build" -R "($alone).*/gpu" | tee -a "$log"
  if grep '(Skipped)' "$log"; then
    echo "GPU tests were skipped" >&2
    return 1
  fi
  # The one test that may skip: it needs a second GPU.
  run_ctest "$build" -R /two_gpus
  compute-sanitizer --error-exitcode 1 --target-processes all \
    "$build/bin/test_unit" --gtest_filter='Kernels.*/gpu'
  compute-sanitizer --error-exitcode 1 --target-processes all \
    "$build/bin/test_channel" --gtest_filter='Clients.a_dynamic_batch*/gpu*'
  run_pytest -m gpu --no-skips tests/command tests/python tests/cluster/test_mpi.py
}

test_cluster() {
  require_python numpy pytest ray torch
  run_pytest tests/cluster -m 'not gpu' --no-skips
  run_pytest tests/cluster -m gpu
}

test_frameworks() {
  require_python numpy pytest hypothesis torch jax lightning transformers
  run_pytest tests/python/{values,weights,serving} -m 'not gpu' --no-skips
  run_pytest tests/python/loader -m 'not gpu' ${CI:+--no-skips}
}

# configure_sanitized SANITIZERS [CMAKE OPTIONS]: configures a build for the host, and sets $folder.
configure_sanitized() {
  folder=$build/${1%,*}
  configure "$folder" -DBATON_DEVELOP=ON -DBATON_CUDA=OFF -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_CXX_FLAGS=-Og -DBATON_SANITIZE="$1" "${@:2}"
}

test_asan() {
  configure_sanitized address,undefined -DBATON_PYTHON=ON -DPython_EXECUTABLE="$python"
  cmake --build "$folder" --target test_{unit,channel,chaos} >&2
  BATON_CHAOS_FAULTS=100 run_ctest "$folder" -E gpu -j 2
}

test_sanitized() {
  test_asan
  cmake --build "$folder" >&2
  (cd "$root/python" && find baton -name '*.py' -exec cp --parents -t "$folder/python" {} +)
  # Python is not built with the sanitizer, so it preloads it. It frees little at exit, on purpose.
  LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc BATON_PROGRAMS=$folder/bin \
    run_pytest -m 'not gpu' -o pythonpath="$folder/python tests" tests/python \
    --ignore=tests/python/{values,loader,serving,weights/models}
  BATON_PROGRAMS=$folder/bin run_pytest -m 'not gpu' tests/command
  configure_sanitized thread
  cmake --build "$folder" >&2
  BATON_CHAOS_FAULTS=300 run_ctest "$folder" -E gpu -j 2
  BATON_PROGRAMS=$folder/bin run_pytest -m 'not gpu' tests/command
}

test_fuzzed() {
  require "clang++-$llvm=clang-$llvm" \
    "/usr/lib/llvm-$llvm/lib/clang/$llvm/lib/*/libclang_rt.fuzzer*=libclang-rt-$llvm-dev"
  local folder=$build/fuzz reader
  CXX=clang++-$llvm configure "$folder" -DBATON_FUZZ=ON -DBATON_CUDA=OFF \
    -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O1 -Wno-deprecated-declarations"
  for reader in npy safetensors segment; do
    cmake --build "$folder" --target "fuzz_$reader"
    "$folder/bin/fuzz_$reader" -seed=1 -max_total_time="${BATON_FUZZ_SECONDS:-60}" \
      -artifact_prefix="$folder/" -verbosity=0 -print_final_stats=1
  done
}

run_suites() {
  local suite=${1:-all}
  case $suite in
    all | systemd) require_systemd || [[ $suite == all ]] ;;
    unit | channel | chaos | command | python | frameworks | cluster | install | gpu) ;;
    asan | sanitize | fuzz) ;;
    *) echo "There is no suite '$suite'; ./dev lists them" >&2 && return 2 ;;
  esac
  case $suite in
    all) require_mpi || [[ -z ${CI:-} ]] ;;
    cluster | gpu) require_mpi ;;
  esac
  # The benchmarks take a while to compile, so the usual suites leave them out.
  case $suite in
    frameworks | gpu) build_everything ;;
    *) build_tests ;;
  esac
  case $suite in
    all)
      BATON_CHAOS_FAULTS=${BATON_CHAOS_FAULTS:-300} run_ctest "$build" -j 2
      run_pytest tests/command tests/python --ignore=tests/python/{loader,serving}
      run_pytest tests/systemd ${CI:+-m 'not gpu' --no-skips}
      run_pytest tests/cluster/test_mpi.py ${CI:+-m 'not gpu' --no-skips}
      ;;
    unit | channel) run_ctest "$build" -R "^$suite\\." ;;
    chaos) run_ctest "$build" -R '^chaos\.' --verbose ;;
    command | python) run_pytest "tests/$suite" ;;
    install)
      require git=git pkg-config=pkg-config dpkg-shlibdeps=dpkg-dev file=file
      run_pytest tests/install
      ;;
    systemd)
      run_pytest tests/systemd -m 'not gpu' --no-skips
      run_pytest tests/systemd -m gpu
      ;;
    frameworks) test_frameworks ;;
    cluster) test_cluster ;;
    gpu) test_gpu ;;
    asan) test_asan ;;
    sanitize) test_sanitized ;;
    fuzz) test_fuzzed ;;
  esac
}
