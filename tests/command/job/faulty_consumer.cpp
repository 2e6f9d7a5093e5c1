// A consumer that gets one job wrong, to show that `baton run` notices.
// Arguments: NAME skip|repeat|botch|fail
#include <baton/consumer.hpp>
#include <baton/vector_add/adder.hpp>
#include <baton/vector_add/pattern.hpp>
#include <iostream>

using namespace baton;
using namespace baton::vector_add;

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments{argv, argv + argc};
  const std::string& fault = arguments.at(2);
  Consumer consumer{arguments.at(1), {}, std::chrono::seconds{30}};
  const auto context = StreamContext::open({consumer.backend(), consumer.device()});
  const auto adder = Adder::make(consumer.backend(), context->stream(), {});
  const Constant addend = consumer.constant(addend_name);
  for (int count = 1; auto jobs = consumer.receive_batch(context->stream(), 1); ++count) {
    const std::string now = count == 3 ? fault : "";
    const TensorInfo tensor = (*jobs)[0].tensor();
    const auto elements = static_cast<std::size_t>(tensor.shape().back());
    const std::size_t row_bytes = elements * size_of(tensor.dtype());
    // A job of two rows has its own addend.
    const void* const b = tensor.shape().size() == 1 ? addend.data() : nullptr;
    for (int adds = now == "skip" ? 0 : (now == "repeat" ? 2 : 1); adds > 0; --adds) {
      adder->add(tensor.dtype(), {jobs->table(), elements, b, tensor.bytes() - row_bytes});
    }
    if (now == "botch") {
      context->copy((*jobs)[0].data<char>() + row_bytes - 1, "\xff", 1);
    } else if (now == "fail") {
      (*jobs)[0].fail("out of luck\nforged line");
    }
    consumer.complete(std::move(*jobs));
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
