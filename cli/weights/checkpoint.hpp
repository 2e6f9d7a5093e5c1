#pragma once

#include <baton/weights_publisher.hpp>
#include <filesystem>

namespace baton::cli {

/// The tensors of a safetensors checkpoint, in files that stay mapped for as long as it lives.
class Checkpoint {
 public:
  /// Opens one file, the index of a sharded checkpoint, or a folder that has either. Throws an
  /// Error that names the file and the cause.
  explicit Checkpoint(const std::filesystem::path& given);

  [[nodiscard]] std::span<const WeightSource> tensors() const { return tensors_; }

 private:
  /// Returns `parse(the file's bytes)`.
  template <class Parse>
  auto read(const std::filesystem::path& path, Parse parse);
  void read_shards(const std::filesystem::path& index);

  std::vector<std::shared_ptr<void>> mappings_;
  std::vector<WeightSource> tensors_;
};

}  // namespace baton::cli
