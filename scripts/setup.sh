# Packages and builds, for ./dev. Messages go to stderr, as stdout is the program's.

# Another release formats and warns a little differently.
llvm=${BATON_LLVM:-22}

# Succeeds if $1 is here: a header, a file or a program.
is_present() {
  case $1 in
    *.h | *.hpp) echo "#if !__has_include(<$1>)"$'\n#error\n#endif' | c++ -E -x c++ - &>/dev/null ;;
    /*) compgen -G "$1" >/dev/null ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

# Each argument is THING=PACKAGE. Installs the packages of the things that are missing.
require() {
  local pair missing=() answer=y as_root=()
  for pair in "$@"; do
    is_present "${pair%=*}" || missing+=("${pair#*=}")
  done
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "Install these, or what your distribution calls them: ${missing[*]}" >&2
    return 1
  fi
  if [[ -t 0 ]]; then
    read -rp "Install ${missing[*]}? [Y/n] " answer
  fi
  [[ ${answer:-y} == [yY]* ]] || return 1
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get -qq update >&2 &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get -qq install --no-install-recommends "${missing[@]}" >&2
}

require_build_packages() {
  # A distribution's own may be too old, so they are not installed here.
  if ! is_present c++ || ! is_present cmake; then
    echo "Baton needs GCC 16 and CMake 4.4 on PATH" >&2
    return 1
  fi
  require ninja=ninja-build boost/version.hpp=libboost-dev \
    spdlog/spdlog.h=libspdlog-dev CLI/CLI.hpp=libcli11-dev nlohmann/json.hpp=nlohmann-json3-dev
}

# Sets $python to one that has the modules: the first on PATH, or else the project's own.
require_python() {
  local check="import $(IFS=,; echo "$*")"
  require python3=python3
  python=$(command -v python3)
  "$python" -c "$check" &>/dev/null && return
  python=$build/venv/bin/python
  "$python" -c "$check" &>/dev/null && return
  if [[ $(command -v python3) == /usr/bin/* ]]; then
    require '/usr/lib/python3*/ensurepip=python3-venv' '/usr/include/python3*/Python.h=python3-dev'
  fi
  [[ -x $python ]] || python3 -m venv "$build/venv"
  local lists=(-r "$root/scripts/requirements.txt")
  # These are large, and lag behind new Pythons, so only their own tests ask for them.
  [[ " $* " != *" torch "* ]] || lists+=(-r "$root/scripts/requirements-frameworks.txt")
  [[ " $* " != *" ray "* ]] || lists+=(-r "$root/scripts/requirements-ray.txt")
  "$python" -m pip install -q --disable-pip-version-check "${lists[@]}" >&2
}

# CMake looks for MPI as it configures, so this comes first.
require_mpi() {
  # Only its compiler knows where an MPI keeps its header.
  is_present mpirun && mpicxx -E -x c++ - <<<'#include <mpi.h>' &>/dev/null && return
  require mpirun=openmpi-bin '/usr/lib/*/openmpi/include/mpi.h=libopenmpi-dev'
}

# configure FOLDER [CMAKE OPTIONS]
configure() {
  local folder=$1
  shift
  # The toolkit's usual place is not on PATH by default.
  PATH=$PATH:/usr/local/cuda/bin cmake -S "$root" -B "$folder" -G Ninja --log-level=NOTICE "$@" |
    sed '/^-- /d' >&2
}

# build_command [OTHER TARGETS]
build_command() {
  require_build_packages
  configure "$build"
  cmake --build "$build" --target baton_command "$@" >&2
}

configure_everything() {
  require_build_packages
  require gtest/gtest.h=libgtest-dev
  require_python nanobind numpy pytest
  configure "$build" -DBATON_DEVELOP=ON -DBATON_PYTHON=ON -DPython_EXECUTABLE="$python"
}

# build_tests [OTHER TARGETS]
build_tests() {
  configure_everything
  cmake --build "$build" --target all "$@" >&2
}

build_everything() {
  build_tests benchmarks
}
