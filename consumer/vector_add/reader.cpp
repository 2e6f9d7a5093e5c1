#include "consumer/vector_add/reader.hpp"

#include <baton/vector_add/checker.hpp>

#include "consumer/vector_add/pace.hpp"

namespace baton::vector_add {

Status read_broadcast(Subscriber subscriber, const WorkerOptions& options,
                      const OnFinished& on_finished, WorkDone& done) {
  const auto context = StreamContext::open({subscriber.backend(), subscriber.device()});
  const auto checker = Checker::make(subscriber.backend(), context->stream(),
                                     subscriber.constant(addend_name).tensor());
  Pace pace{options};
  std::uint64_t read = 0;
  std::uint64_t missed = 0;
  Status status = Status::timed_out;
  while (status != Status::closed && status != Status::owner_lost &&
         pace.goes_on(status == Status::ok)) {
    auto samples =
        subscriber.receive_batch(context->stream(), pace.batch_limit(), stop_check_period);
    status = samples.status();
    if (samples) {
      pace.do_cpu_work(samples->size());
      checker->run(checking(*samples, 0));
      read += samples->size();
      missed += (*samples)[0].missed();
    } else if (status == Status::finished) {
      on_finished({read, missed + checker->count_wrong_jobs()});
    }
  }
  done.jobs += read;
  done.wrong += missed + checker->count_wrong_jobs();
  return status == Status::closed || status == Status::owner_lost ? status : Status::ok;
}

}  // namespace baton::vector_add
