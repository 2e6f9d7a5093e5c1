// Any bytes, as a .npy file, must give a sum's operands or an Error.
#include <sys/mman.h>

#include <baton/error.hpp>
#include <baton/vector_add/npy/operands.hpp>
#include <cstdlib>

using namespace baton;

namespace {

void read_whole(const std::string& contents, const std::string& other) {
  static const detail::Descriptor file{memfd_create("fuzz", 0)};
  if (ftruncate(file.get(), 0) != 0 ||
      pwrite(file.get(), contents.data(), contents.size(), 0) < 0) {
    std::abort();
  }
  try {
    const std::string path = detail::path_of_descriptor(file.get());
    npy::Operands operands{path, other.empty() ? path : other};
    const npy::Header& header = operands.result();
    if (npy::parse_header(npy::write_header(header.dtype, header.shape, false)).shape !=
        header.shape) {
      std::abort();
    }
    const npy::Tiling tiling{operands.walk_shape(), 7};
    for (std::size_t index = 0; index < tiling.count(); ++index) {
      std::vector<std::byte> part(tiling.box(index).elements() * size_of(header.dtype));
      operands.read(0, tiling.box(index), part.data());
      operands.read(1, tiling.box(index), part.data());
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string input{reinterpret_cast<const char*>(data), size};
  read_whole(input, "");
  // The same bytes as changes to a sound file, to get past the first checks.
  std::string sound = npy::write_header(DType::int32, {2, 3}, true) + std::string(24, '\1');
  for (std::size_t at = 0; at + 1 < size; at += 2) {
    sound[data[at] % sound.size()] = input[at + 1];
  }
  read_whole(sound, size % 2 == 0 ? "2.5" : "");
  read_whole(npy::write_header(DType::float16, {}, false) + "ab",
             '1' + input.substr(0, input.find('\0')));
  return 0;
}
