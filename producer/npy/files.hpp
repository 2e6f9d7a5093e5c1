#pragma once

#include <filesystem>

#include "producer/npy/header.hpp"
#include "shared/descriptor.hpp"

namespace baton::npy {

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
  detail::Descriptor file_;
  Header header_;
};

/// A file that appears under its name whole, at `commit`, or not at all.
class OutputFile {
 public:
  OutputFile(const std::string& path, const Header& header);

  void write(std::size_t first, std::size_t count, const std::byte* source) const;
  void commit();

 private:
  /// The name of the unfinished file, which is removed if it was given.
  struct Draft {
    ~Draft();

    std::filesystem::path path;
    bool named = false;
  };

  void write_bytes(std::size_t offset, std::size_t bytes, const void* source) const;

  std::filesystem::path path_;
  Draft draft_;
  detail::Descriptor file_;
  std::size_t element_size_;
  std::size_t data_offset_ = 0;
};

}  // namespace baton::npy
