#include <fcntl.h>
#include <sys/stat.h>

#include <baton/vector_add/elements.hpp>
#include <baton/vector_add/npy/files.hpp>
#include <boost/endian/conversion.hpp>

namespace baton::npy {

using support::fail;
using support::fail_errno;

InputFile::InputFile(std::string path)
    : path_{std::move(path)}, file_{open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
  struct stat info{};
  if (!file_ || fstat(file_.get(), &info) != 0) {
    fail_errno("cannot open ", path_);
  }
  if (!S_ISREG(info.st_mode)) {
    fail(ErrorCode::invalid_argument, path_, " is not a regular file; save the array to one");
  }
  const auto size = static_cast<std::size_t>(info.st_size);
  std::string start(std::min(size, longest_header), '\0');
  read_bytes(0, start.size(), start.data());
  try {
    header_ = parse_header(start);
  } catch (const Error& error) {
    fail(ErrorCode::invalid_argument, "cannot use ", path_, ": ", error.what());
  }
  if (const std::size_t found = size - header_.data_offset; found != header_.data_bytes()) {
    const bool truncated = found < header_.data_bytes();
    fail(ErrorCode::invalid_argument, path_,
         truncated ? " is truncated: " : " has extra data: ", to_string(header_.dtype), ' ',
         spell_shape(header_.shape), " takes ", header_.data_bytes(), " bytes, and it has ", found,
         truncated ? "; copy or save it again" : "; save one array to a file");
  }
}

void InputFile::read(std::size_t first, std::size_t count, std::byte* target) const {
  const std::size_t size = size_of(header_.dtype);
  read_bytes(header_.data_offset + first * size, count * size, target);
  if (header_.swapped) {
    vector_add::with_element_type(header_.dtype, [&]<class T>(T) {
      for (auto& bits : std::span{reinterpret_cast<vector_add::BitsOf<T>*>(target), count}) {
        boost::endian::endian_reverse_inplace(bits);
      }
    });
  }
}

void InputFile::read_bytes(std::size_t offset, std::size_t bytes, void* target) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t got = pread(file_.get(), static_cast<char*>(target) + done, bytes - done,
                              static_cast<off_t>(offset + done));
    if (got < 0) {
      fail_errno("cannot read ", path_);
    }
    if (got == 0) {
      fail(ErrorCode::invalid_argument, path_, " was truncated while it was being read");
    }
    done += static_cast<std::size_t>(got);
  }
}

OutputFile::OutputFile(const std::string& path, const Header& header)
    : path_{std::filesystem::weakly_canonical(std::filesystem::absolute(path))},
      element_size_{size_of(header.dtype)} {
  struct stat old{};
  const bool replacing = stat(path_.c_str(), &old) == 0;
  if (!path_.has_filename() || (replacing && !S_ISREG(old.st_mode))) {
    fail(ErrorCode::invalid_argument, "the output ", path, " is not a regular file; name one");
  }
  constexpr mode_t anyone = 0666;
  draft_.emplace(path_.parent_path(), anyone);
  if (!draft_->file() || (replacing && access(path_.c_str(), W_OK) != 0)) {
    fail_errno("cannot write ", path);
  }
  if (replacing) {
    fchmod(descriptor(), old.st_mode);
  }
  const std::string start = write_header(header.dtype, header.shape, header.fortran_order);
  data_offset_ = start.size();
  write_bytes(0, start.size(), start.data());
  // A full disk should show now, not at the end.
  const std::size_t bytes = data_offset_ + header.data_bytes();
  if (fallocate(descriptor(), 0, 0, static_cast<off_t>(bytes)) != 0 && errno != EOPNOTSUPP) {
    fail_errno("cannot reserve ", support::readable_bytes(bytes), " for ", path);
  }
}

void OutputFile::write(std::size_t first, std::size_t count, const std::byte* source) const {
  const std::size_t offset = data_offset_ + first * element_size_;
  const std::size_t bytes = count * element_size_;
  write_bytes(offset, bytes, source);
  // Start writing to disk now, which leaves `commit` little to wait for. Not for a short run, which
  // shares its pages with runs that are still to come.
  if (constexpr std::size_t long_run = 256 << 10; bytes >= long_run) {
    sync_file_range(descriptor(), static_cast<off_t>(offset), static_cast<off_t>(bytes),
                    SYNC_FILE_RANGE_WRITE);
  }
}

void OutputFile::write_bytes(std::size_t offset, std::size_t bytes, const void* source) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t put = pwrite(descriptor(), static_cast<const char*>(source) + done, bytes - done,
                               static_cast<off_t>(offset + done));
    if (put < 0) {
      fail_errno("cannot write ", path_.string());
    }
    done += static_cast<std::size_t>(put);
  }
}

void OutputFile::commit() {
  if (fsync(descriptor()) != 0) {
    fail_errno("cannot write ", path_.string());
  }
  if (!draft_->replace(path_)) {
    fail_errno("cannot create ", path_.string());
  }
}

}  // namespace baton::npy
