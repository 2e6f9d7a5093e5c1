#include <atomic>
#include <baton/vector_add/stop_signal.hpp>
#include <csignal>

namespace baton::vector_add {

namespace {
std::atomic<int> received{0};
}

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = [](int number) { received.store(number); };
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before{};
    sigaction(number, nullptr, &before);
    if (number != SIGHUP || before.sa_handler != SIG_IGN) {  // nohup's stays ignored.
      sigaction(number, &action, nullptr);
    }
  }
}

int stop_signal() { return received.load(); }

}  // namespace baton::vector_add
