#pragma once

#include <baton/slot_table.hpp>
#include <baton/tensor.hpp>
#include <baton/vector_add/stream_context.hpp>
#include <memory>

namespace baton::vector_add {

enum class KernelForm {
  tuned,     ///< 16 bytes a thread, and a whole batch in one launch.
  one,       ///< One element a thread.
  adjacent,  ///< Two adjacent elements a thread.
  sections,  ///< Two elements a thread, one block's width apart.
};

struct KernelChoice {
  KernelForm form = KernelForm::tuned;
  unsigned block = 0;  ///< Threads in a block; 0 chooses by occupancy.
};

/// `a += b` for each job of a table.
struct Addition {
  SlotTable jobs;
  std::size_t elements;
  const void* addend;         ///< Shared by the jobs; if null, each has its own, in its slot.
  std::size_t addend_offset;  ///< Where that is, in bytes: a multiple of 16.

  template <class T>
  [[nodiscard]] BATON_HOST_DEVICE const T* addend_of(std::size_t job) const {
    return static_cast<const T*>(addend != nullptr ? addend : jobs.data<char>(job) + addend_offset);
  }
};

/// Does additions, on a GPU or on the host.
class Adder {
 public:
  static std::unique_ptr<Adder> make(Backend backend, Stream stream, const KernelChoice& kernel);
  virtual ~Adder() = default;

  /// Loads the kernel for this type now rather than in the first job.
  virtual void prepare(DType dtype) = 0;
  virtual void add(DType dtype, const Addition& addition) = 0;
};

std::unique_ptr<Adder> make_gpu_adder(Stream stream, const KernelChoice& kernel);

}  // namespace baton::vector_add
