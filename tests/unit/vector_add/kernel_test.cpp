// The add kernels and the checker, against sums made on the CPU.
#include <baton/vector_add/adder.hpp>
#include <baton/vector_add/checker.hpp>
#include <random>

#include "tests/support/processes.hpp"

namespace baton::test {
namespace {

using namespace vector_add;

BATON_ON(Kernels, on_host, by_ipc);
BATON_ON(HugeKernels, by_ipc);

constexpr std::array all_forms{KernelForm::tuned, KernelForm::one, KernelForm::adjacent,
                               KernelForm::sections};

/// Adds random bits to slots 2 and 0 of three, and expects no other byte to change.
template <class T>
void expect_exact_sums(StreamContext& context, Adder& adder, DType dtype, std::size_t elements) {
  using Bits = BitsOf<T>;
  const std::size_t stride = (elements + 64) / 64 * 64;
  std::mt19937_64 random{elements};
  std::vector<Bits> before(4 * stride);
  for (Bits& bits : before) {
    bits = static_cast<Bits>(random());
  }
  std::vector<Bits> expected = before;
  for (std::size_t index = 0; index < elements; ++index) {
    // Which of two NaNs a CPU passes on is the compiler's choice, so B has none.
    Bits& b = expected[3 * stride + index] = before[3 * stride + index] &=
        static_cast<Bits>(~(Bits{1} << (8 * sizeof(T) - 3)));
    for (const std::size_t slot : {0, 2}) {
      Bits& a = expected[slot * stride + index];
      a = same_bits<Bits>(sum(same_bits<T>(a), same_bits<T>(b)));
    }
  }
  const std::size_t bytes = before.size() * sizeof(T);
  const auto memory = context.allocate(bytes);
  auto* pool = reinterpret_cast<char*>(memory.get());
  context.copy(pool, before.data(), bytes);
  adder.add(dtype,
            {{pool, stride * sizeof(T), 2, {2, 0}}, elements, pool + 3 * stride * sizeof(T), 0});
  context.copy(before.data(), pool, bytes);
  EXPECT_TRUE(before == expected) << to_string(dtype) << " x " << elements;
}

TEST_P(Kernels, add_any_length_with_any_block_and_touch_nothing_else) {
  const Process process{[] {
    const auto context = StreamContext::open({GetParam()});
    for (const KernelForm form : all_forms) {
      for (const unsigned block : {0, 1, 33, 1024}) {
        SCOPED_TRACE(testing::Message{} << "form " << static_cast<int>(form) << ", block "
                                        << block);
        const auto adder = Adder::make(GetParam(), context->stream(), {form, block});
        for (const DType dtype : element_types) {
          for (const std::size_t elements : {0, 1, 7, 1024, 20'011}) {
            with_element_type(dtype, [&]<class T>(T) {
              expect_exact_sums<T>(*context, *adder, dtype, elements);
            });
          }
        }
      }
    }
  }};
}

/// A pool of two checked jobs and their B.
class Trial {
 public:
  Trial(Backend backend, StreamContext& context, const TensorInfo& job)
      : job_{job},
        stride_{(job.bytes() + 255) / 256 * 256},
        memory_{context.allocate(3 * stride_)},
        table_{reinterpret_cast<char*>(memory_.get()), stride_, 2, {0, 1}},
        checker_{Checker::make(backend, context.stream(), job)} {
    with_element_type(job.dtype(), [&]<class T>(T) {
      context.copy(addend(), make_addend<T>(job.elements()).data(), job.bytes());
    });
    checker_->run({table_, {}, 0, false, true});
  }

  void add(Adder& adder) { adder.add(job_.dtype(), {table_, job_.elements(), addend(), 0}); }
  [[nodiscard]] char* last_byte() const { return table_.data<char>(1) + job_.bytes() - 1; }

  /// Checks both jobs and fills in the next two. Returns how many were wrong.
  std::uint64_t check() {
    const std::uint64_t before = checker_->count_wrong_jobs();
    checker_->run({table_, {next_, next_ + 1}, next_ + 2, true, true});
    next_ += 2;
    return checker_->count_wrong_jobs() - before;
  }

 private:
  [[nodiscard]] std::byte* addend() const { return memory_.get() + 2 * stride_; }

  TensorInfo job_;
  std::size_t stride_;
  std::shared_ptr<std::byte> memory_;
  SlotTable table_;
  std::unique_ptr<Checker> checker_;
  std::uint32_t next_ = 0;
};

void expect_last_byte_is_checked(Trial& trial, StreamContext& context, Adder& adder) {
  trial.add(adder);
  const char garbage = '\xff';
  context.copy(trial.last_byte(), &garbage, 1);
  EXPECT_EQ(trial.check(), 1U);
}

TEST_P(Kernels, the_checker_finds_skipped_repeated_and_botched_adds) {
  const Process process{[] {
    const auto context = StreamContext::open({GetParam()});
    const auto adder = Adder::make(GetParam(), context->stream(), {});
    for (const DType dtype : element_types) {
      for (const std::int64_t elements : {1, 4096, 10'003}) {
        SCOPED_TRACE(testing::Message{} << to_string(dtype) << " x " << elements);
        Trial trial{GetParam(), *context, {dtype, {elements}}};
        for (const int adds : {1, 0, 2, 1}) {
          for (int add = 0; add < adds; ++add) {
            trial.add(*adder);
          }
          EXPECT_EQ(trial.check(), adds == 1 ? 0U : 2U);
        }
        expect_last_byte_is_checked(trial, *context, *adder);
      }
    }
  }};
}

TEST_P(HugeKernels, reach_beyond_two_to_the_31_elements) {
  const TensorInfo job{DType::int32, {(std::int64_t{1} << 31) + 1027}};
  const auto fits = shared<bool>();
  Process{[&] {
    *fits = available_memory(GetParam()) > 4 * job.bytes();
    if (!*fits) {
      return;
    }
    const auto context = StreamContext::open({GetParam()});
    Trial trial{GetParam(), *context, job};
    for (const KernelForm form : all_forms) {
      trial.add(*Adder::make(GetParam(), context->stream(), {form}));
      EXPECT_EQ(trial.check(), 0U) << "form " << static_cast<int>(form);
    }
    // One thread in a block needs more blocks than a grid has.
    trial.add(*Adder::make(GetParam(), context->stream(), {KernelForm::one, 1}));
    EXPECT_EQ(trial.check(), 0U);
    expect_last_byte_is_checked(trial, *context, *Adder::make(GetParam(), context->stream(), {}));
  }}.join();
  if (!*fits) {
    GTEST_SKIP() << "needs 32 GiB of GPU memory";
  }
}

}  // namespace
}  // namespace baton::test
