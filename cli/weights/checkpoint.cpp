#include "cli/weights/checkpoint.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <baton/support/descriptor.hpp>
#include <baton/support/fail.hpp>
#include <set>

#include "cli/weights/safetensors.hpp"

namespace baton::cli {

namespace {

namespace fs = std::filesystem;
using support::fail;
using support::printable;

/// A folder's one index or, if it has none, its one safetensors file.
fs::path find_in(const fs::path& folder) {
  for (const std::string_view ending : {".safetensors.index.json", ".safetensors"}) {
    std::set<fs::path> found;
    for (const fs::path& path : fs::directory_iterator{folder}) {
      if (path.native().ends_with(ending)) {
        found.insert(path);
      }
    }
    if (found.size() > 1) {
      fail(ErrorCode::invalid_argument, printable(folder.native()), " has ", found.size(),
           " files that end in ", ending, "; name one, or the index that lists them");
    }
    if (!found.empty()) {
      return *found.begin();
    }
  }
  fail(ErrorCode::invalid_argument, printable(folder.native()), " has no .safetensors file");
}

}  // namespace

template <class Parse>
auto Checkpoint::read(const fs::path& path, Parse parse) {
  const std::string label = "cannot read " + printable(path.native());
  // Opening a pipe would otherwise wait for its writer.
  const support::Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat facts{};
  if (!file || fstat(file.get(), &facts) != 0) {
    support::fail_errno(label);
  }
  if (!S_ISREG(facts.st_mode)) {
    fail(ErrorCode::invalid_argument, label, ": it is not a regular file");
  }
  const auto bytes = static_cast<std::size_t>(facts.st_size);
  void* const start =
      bytes == 0 ? nullptr : mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) {
    support::fail_errno(label);
  }
  mappings_.emplace_back(start, [bytes](void* mapped) { munmap(mapped, bytes); });
  try {
    return parse(std::span{static_cast<const std::byte*>(start), bytes});
  } catch (const Error& error) {
    fail(error.code(), label, ": ", error.what());
  }
}

Checkpoint::Checkpoint(const fs::path& given) {
  std::error_code left_to_open;
  const fs::path path = fs::is_directory(given, left_to_open) ? find_in(given) : given;
  if (path.extension() == ".json") {
    read_shards(path);
  } else {
    tensors_ = read(path, parse_safetensors);
  }
  if (tensors_.empty()) {
    fail(ErrorCode::invalid_argument, printable(path.native()), " has no tensors");
  }
}

void Checkpoint::read_shards(const fs::path& index) {
  auto unread = read(index, parse_shard_index);
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : unread) {
    shards.insert(shard);
  }
  for (const std::string& shard : shards) {
    for (WeightSource& tensor : read(index.parent_path() / shard, parse_safetensors)) {
      const auto listed = unread.extract(tensor.name);
      if (!listed || listed.mapped() != shard) {
        fail(ErrorCode::invalid_argument, printable(shard), " has tensor \"",
             printable(tensor.name), "\", which ", printable(index.native()),
             " does not list there");
      }
      tensors_.push_back(std::move(tensor));
    }
  }
  if (!unread.empty()) {
    const auto& [tensor, shard] = *unread.begin();
    fail(ErrorCode::invalid_argument, printable(shard), " lacks tensor \"", printable(tensor),
         "\", which ", printable(index.native()), " lists there");
  }
}

}  // namespace baton::cli
