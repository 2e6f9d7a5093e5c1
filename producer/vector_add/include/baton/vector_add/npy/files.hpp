#pragma once

#include <baton/support/draft_file.hpp>
#include <baton/vector_add/npy/header.hpp>
#include <filesystem>
#include <optional>

namespace baton::npy {

/// A .npy file that is open for reading.
class InputFile {
 public:
  /// Throws, naming the file, unless it is one whole array of a supported type.
  explicit InputFile(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const Header& header() const { return header_; }
  /// Reads elements, in this machine's byte order.
  void read(std::size_t first, std::size_t count, std::byte* target) const;

 private:
  void read_bytes(std::size_t offset, std::size_t bytes, void* target) const;

  std::string path_;
  support::Descriptor file_;
  Header header_;
};

/// A file that appears under its name whole, at `commit`, or not at all.
class OutputFile {
 public:
  OutputFile(const std::string& path, const Header& header);

  void write(std::size_t first, std::size_t count, const std::byte* source) const;
  void commit();

 private:
  [[nodiscard]] int descriptor() const { return draft_->file().get(); }
  void write_bytes(std::size_t offset, std::size_t bytes, const void* source) const;

  std::filesystem::path path_;
  std::optional<support::DraftFile> draft_;
  std::size_t element_size_;
  std::size_t data_offset_ = 0;
};

}  // namespace baton::npy
