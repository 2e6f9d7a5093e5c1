// Serves any number of host channels from one thread, until SIGTERM or Ctrl-C. It adds 1 to the
// first integer of each job.
//
// usage: example_event_loop NAME...
#include <poll.h>

#include <algorithm>
#include <baton/consumer.hpp>
#include <csignal>
#include <print>
#include <ranges>
#include <vector>

namespace {
std::vector<baton::Consumer> consumers;
}

int main(int count, char** names) {
  std::vector<pollfd> descriptors;
  for (int each = 1; each < count; ++each) {
    descriptors.push_back({consumers.emplace_back(names[each]).fileno(), POLLIN, 0});
  }
  for (const int signal : {SIGTERM, SIGINT}) {
    std::signal(signal, [](int) { std::ranges::for_each(consumers, &baton::Consumer::interrupt); });
  }
  int jobs = 0;
  for (std::size_t open = consumers.size(); open != 0;) {
    if (poll(descriptors.data(), descriptors.size(), -1) < 0) {
      continue;  // A signal came, and its interrupt is seen next time.
    }
    for (auto [consumer, descriptor] : std::views::zip(consumers, descriptors)) {
      if (descriptor.revents == 0) {
        continue;
      }
      using enum baton::Status;
      if (auto job = consumer.receive(nullptr, baton::Timeout::zero())) {
        ++*job->data<int>();
        consumer.complete(std::move(*job));
        ++jobs;
      } else if (job.status() == interrupted || job.status() == closed ||
                 job.status() == owner_lost) {
        descriptor.fd = -1;
        --open;
      }
    }
  }
  std::println("{} jobs", jobs);
}
