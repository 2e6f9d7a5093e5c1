#include <algorithm>
#include <baton/vector_add/adder.hpp>
#include <map>

#include "shared/vector_add/launch.cuh"
#include "shared/vector_add/tiles.cuh"

namespace baton::vector_add {

namespace {

// The teaching forms add one job in a launch. Indices are 64 bits wide, for more than 2^31
// elements.

template <class T>
__device__ void add_element(T* a, const T* b, std::size_t elements, std::size_t index) {
  if (index < elements) {
    a[index] = sum(a[index], b[index]);
  }
}

template <class T>
__global__ void add_one(T* a, const T* b, std::size_t elements) {
  add_element(a, b, elements, std::size_t{blockIdx.x} * blockDim.x + threadIdx.x);
}

template <class T>
__global__ void add_adjacent(T* a, const T* b, std::size_t elements) {
  const std::size_t index = 2 * (std::size_t{blockIdx.x} * blockDim.x + threadIdx.x);
  add_element(a, b, elements, index);
  add_element(a, b, elements, index + 1);
}

template <class T>
__global__ void add_sections(T* a, const T* b, std::size_t elements) {
  const std::size_t index = 2 * std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  add_element(a, b, elements, index);
  add_element(a, b, elements, index + blockDim.x);
}

template <class T>
__global__ void add_tuned(const __grid_constant__ Addition addition) {
  const auto [tile, job] = tile_going_backward();
  add_tile(addition.jobs.data<T>(job), addition.addend_of<T>(job), addition.elements, tile);
}

/// The kernel for one job. Passing a slot table would slow the launch, for so little work.
template <class T>
__global__ void add_tuned_alone(T* a, const T* b, std::size_t elements) {
  add_tile(a, b, elements, tile_going_backward().tile);
}

template <class T>
auto* teaching_kernel(KernelForm form) {
  if (form == KernelForm::one) {
    return &add_one<T>;
  }
  return form == KernelForm::adjacent ? &add_adjacent<T> : &add_sections<T>;
}

class GpuAdder final : public Adder {
 public:
  GpuAdder(Stream stream, const KernelChoice& kernel) : stream_{stream}, kernel_{kernel} {}

  void prepare(DType dtype) override { static_cast<void>(block_for(dtype)); }

  void add(DType dtype, const Addition& addition) override {
    if (addition.elements == 0 || addition.jobs.count == 0) {
      return;
    }
    const unsigned block = block_for(dtype);
    with_element_type(dtype, [&]<class T>(T) {
      if (kernel_.form == KernelForm::tuned) {
        const dim3 grid = batch_grid(addition.jobs.count, tiles_for<T>(addition.elements, block));
        addition.jobs.count == 1
            ? launch(add_tuned_alone<T>, grid, block, stream_, addition.jobs.data<T>(0),
                     addition.addend_of<T>(0), addition.elements)
            : launch(add_tuned<T>, grid, block, stream_, addition);
        return;
      }
      for (std::size_t job = 0; job < addition.jobs.count; ++job) {
        teach(addition.jobs.data<T>(job), addition.addend_of<T>(job), addition.elements, block);
      }
    });
  }

 private:
  template <class T>
  void teach(T* a, const T* b, std::size_t elements, unsigned block) {
    const std::size_t per_block = std::size_t{block} * (kernel_.form == KernelForm::one ? 1 : 2);
    constexpr std::size_t most_blocks = (std::size_t{1} << 31) - 1;
    for (std::size_t first = 0; first < elements; first += most_blocks * per_block) {
      const std::size_t count = std::min(elements - first, most_blocks * per_block);
      const auto blocks = static_cast<unsigned>((count + per_block - 1) / per_block);
      launch(teaching_kernel<T>(kernel_.form), dim3{blocks}, block, stream_, a + first, b + first,
             count);
    }
  }

  unsigned block_for(DType dtype) {
    unsigned& best = best_blocks_[dtype];
    if (best == 0) {
      best = with_element_type(dtype, [&]<class T>(T) {
        return kernel_.form == KernelForm::tuned
                   ? std::min(best_block(add_tuned<T>, largest_tuned_block),
                              best_block(add_tuned_alone<T>, largest_tuned_block))
                   : best_block(teaching_kernel<T>(kernel_.form), largest_tuned_block);
      });
    }
    return kernel_.block != 0 ? kernel_.block : best;
  }

  Stream stream_;
  KernelChoice kernel_;
  std::map<DType, unsigned> best_blocks_;
};

}  // namespace

std::unique_ptr<Adder> make_gpu_adder(Stream stream, const KernelChoice& kernel) {
  return std::make_unique<GpuAdder>(stream, kernel);
}

}  // namespace baton::vector_add
