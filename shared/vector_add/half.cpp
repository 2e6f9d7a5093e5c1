// Kept apart because nvcc does not know _Float16.
#include <baton/vector_add/elements.hpp>

namespace baton::vector_add {

float widen_on_host(Half value) { return static_cast<float>(same_bits<_Float16>(value)); }

Half narrow_on_host(double value) { return same_bits<Half>(static_cast<_Float16>(value)); }

}  // namespace baton::vector_add
