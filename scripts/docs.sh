# The API references, for ./dev. Any warning is an error.

document_cpp() {
  require doxygen=doxygen
  doxygen docs/reference/Doxyfile
  # Debian 12's Doxygen cannot warn of an undocumented enumerator, so look for one in its XML.
  local names empty='\s*<briefdescription>\s*</briefdescription>'
  empty+='\s*<detaileddescription>\s*</detaileddescription>'
  names=$(grep -rhzoP "<enumvalue [^>]*>\s*<name>\K\w+(?=</name>(\s*<initializer>.*)?$empty)" \
    "$build/docs/cpp-xml" | tr '\0' ' ') || true
  rm -r "$build/docs/cpp-xml"
  if [[ -n $names ]]; then
    echo "These enumerators are not documented: $names" >&2
    return 1
  fi
}

# Sphinx reads the docstrings of the compiled module, so that has to be built first.
document_python() {
  configure_everything
  cmake --build "$build" --target _core >&2
  require_python sphinx
  PYTHONPATH=$root/python "$python" -m sphinx --quiet --fail-on-warning \
    --doctree-dir "$build/docs/doctrees" docs/reference "$build/docs/python"
}

make_docs() {
  rm -rf "$build/docs"
  mkdir -p "$build/docs"
  document_cpp
  document_python
  printf '%s\n' "$build"/docs/{cpp,python}/index.html
}
