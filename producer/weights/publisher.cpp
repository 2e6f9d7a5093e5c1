// Weights are a retained broadcast in which each version has a chunk to itself.
#include <baton/support/fail.hpp>
#include <baton/weights_publisher.hpp>

#include "producer/jobs/cancel.hpp"
#include "producer/send/sender.hpp"
#include "producer/weights/table.hpp"
#include "shared/peer/attach/admission.hpp"
#include "shared/peer/endpoint.hpp"
#include "shared/peer/routing/broadcast.hpp"

namespace baton {

using namespace detail;

namespace {

/// Gives readers until a second after the last version to take it, as it ends with its owner. One
/// that was waiting for it would otherwise often be too late.
void linger_for_readers(Peer& peer) {
  const Layout& layout = peer.layout();
  const auto last = newest_published(peer, peer.states().resting({SlotState::published}));
  if (!last) {
    return;
  }
  const Instant published{std::chrono::nanoseconds{layout.records[last->slot].submitted_ns.load()}};
  wait_for(published + std::chrono::seconds{1} - Clock::now(), [&](const WaitTime&, Retry& retry) {
    bool all_have_it = true;
    for_each_subscription(layout, layout.header.subscriptions, [&](std::size_t index) {
      all_have_it &= layout.subscriptions[index].taken_up_to.load() > last->ticket;
    });
    return all_have_it ? Status::ok : retry.after(Awaiting::backlog);
  });
}

}  // namespace

ChannelOptions weights_channel(const WeightsOptions& options) {
  if (options.backend == Backend::cuda_ipc) {
    fail(ErrorCode::invalid_argument,
         "cuda-ipc can neither protect nor remap weights; choose the cuda-vmm back end");
  }
  // Enough for every reader to hold two versions that no other has, beside the newest and the next.
  constexpr std::size_t any_number = 2 * limits::subscriptions + 2;
  return {.slots = options.versions != 0 ? options.versions : any_number,
          .backend = options.backend,
          .device = options.device,
          .broadcast = true,
          .retain = true,
          .when_full = WhenFull::drop_oldest,
          .max_producers = 1,
          .max_peers = limits::peers,
          .drain_timeout = {},
          .socket = options.socket,
          .socket_group = options.socket_group,
          .max_bytes = limits::pool_bytes};
}

WeightsPublisher::WeightsPublisher(std::string_view name, const WeightsOptions& options)
    : WeightsPublisher{make_process_bound<Sender>(name, weights_channel(options))} {}

WeightsPublisher::WeightsPublisher(const std::shared_ptr<Sender>& sender)
    : endpoint_{std::make_shared<Endpoint<Sender>>(sender, sender->peer().shared_from_this())} {
  sender->peer().memory().carve_whole_chunks();
}

Maybe<WeightsPublisher> WeightsPublisher::attach(std::string_view name, const std::string& socket,
                                                 Timeout timeout) {
  const ClientOptions options{.drain_timeout = {}, .socket = socket};
  auto peer = attach_peer(name, attach_request({Role::producer, 0, 0, 0, {}}, options), timeout);
  if (!peer) {
    return Status::timed_out;
  }
  require_weights(peer->segment());
  return WeightsPublisher{make_process_bound<Sender>(std::move(peer), options)};
}

Endpoint<Sender>& WeightsPublisher::endpoint() const {
  return unless_moved(endpoint_, "publisher");
}

Maybe<WeightsPublisher::Draft> WeightsPublisher::begin(const WeightsTable& table,
                                                       std::span<const DeviceStream> after,
                                                       Timeout timeout) {
  auto sender = endpoint().find();
  if (!sender) {
    return Status::closed;
  }
  if (table.copy_->device() != sender->peer().mapping().gpu()) {
    fail(ErrorCode::invalid_argument, "the table was made for another device than the weights'");
  }
  if (sender->peer().layout().most_slots() == 1 && version() != 0) {
    fail(ErrorCode::invalid_argument, "there is room for one version only; raise `versions`");
  }
  for (const auto [gpu, stream] : after) {
    require_running(gpu, stream);
  }
  auto lease = sender->acquire(no_stream(), 1, std::max<std::size_t>(table.bytes(), 1), timeout);
  if (!lease) {
    return lease.status();
  }
  return Draft{std::move(sender), std::move(*lease), table.copy_, after};
}

Maybe<std::uint64_t> WeightsPublisher::publish(const WeightsTable& table,
                                               std::span<const DeviceStream> after,
                                               Timeout timeout) {
  auto draft = begin(table, after, timeout);
  if (!draft) {
    return draft.status();
  }
  return draft->publish();
}

std::uint64_t WeightsPublisher::version() const {
  return endpoint().get()->peer().layout().header.submitted.load();
}

int WeightsPublisher::device() const { return endpoint().get()->peer().mapping().gpu(); }

void WeightsPublisher::leave() noexcept {
  if (!endpoint_) {
    return;
  }
  try {
    // Closed here, as a Sender would warn of the readers that are a version behind.
    if (const auto sender = endpoint_->find(); sender && sender->peer().index() == owner_index) {
      const WaitCheck suspended;
      linger_for_readers(sender->peer());
      sender->close({});
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a forked child has nothing to close
  }
  endpoint_->leave();
}

WeightsPublisher& WeightsPublisher::operator=(WeightsPublisher&& other) noexcept {
  if (this != &other) {
    leave();
    endpoint_ = std::move(other.endpoint_);
  }
  return *this;
}

WeightsPublisher::Draft::Draft(std::shared_ptr<Sender> sender, RawLease lease,
                               std::shared_ptr<const WeightsCopy> copy,
                               std::span<const DeviceStream> after)
    : sender_{std::move(sender)}, lease_{std::move(lease)}, copy_{std::move(copy)} {
  for (const DeviceStream& order : after) {
    if (order.device == copy_->device() && !stream_) {
      stream_ = order.stream;
    } else {
      others_.push_back(order);
    }
  }
  if (!stream_ && copy_->device() >= 0) {
    stream_ = side_stream(copy_->device());
  }
}

WeightsPublisher::Draft::~Draft() {
  try {
    if (lease_.peer() != nullptr && stream_) {
      synchronize(copy_->device(), *stream_);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): after a fault, no kernel runs
  }
}

WriteView WeightsPublisher::Draft::slot() const {
  if (lease_.peer() == nullptr) {
    fail(ErrorCode::misuse, "the draft was moved from or already published");
  }
  return WriteView{lease_.address(0)};
}

void WeightsPublisher::Draft::start(std::size_t sources) {
  if (stream_ && others_.empty()) {
    started_ = copy_->start(slot().data<std::byte>(), started_, sources, *stream_);
  }
}

std::uint64_t WeightsPublisher::Draft::publish(std::span<const std::byte> note) {
  const WriteView view = slot();
  Peer& peer = sender_->peer();
  const std::uint64_t number = peer.layout().header.submitted.load() + 1;
  view.set_tag(number);
  view.set_user_bytes(note);
  copy_->descriptions().write_to(lease_.address(0));
  for (const auto [gpu, stream] : others_) {
    synchronize(gpu, stream);
  }
  copy_->finish(view.data<std::byte>(), started_, stream_.value_or(nullptr));
  sender_->submit(lease_);
  // Readers want only the newest, so one that is not looking must not keep the others in memory.
  cancel_queued(
      peer, [&](std::uint32_t older) { return peer.layout().records[older].tag.load() < number; });
  return number;
}

}  // namespace baton
