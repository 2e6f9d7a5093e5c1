#pragma once

#include <baton/lease.hpp>
#include <baton/options.hpp>
#include <baton/packing.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace baton {

namespace detail {
class Sender;
class WeightsCopy;
}  // namespace detail

/// One of a model's tensors, in this process's memory.
struct WeightSource {
  /// Its name. An empty one is for bytes that only the version's note explains. They lie last.
  std::string name;
  DType dtype = DType::uint8;              ///< The type of its elements.
  std::vector<std::int64_t> shape;         ///< The length of each dimension.
  Location location;                       ///< Where its first element is.
  std::vector<std::int64_t> strides = {};  ///< In bytes. Empty means row-major.
};

/// Where a model's tensors are, and where each lies in a version. It holds only their addresses, so
/// it can publish any number of versions for as long as those stay valid.
///
/// Tensors are stored row-major, and those that are the same memory are stored once. Their places
/// depend only on names, types, shapes and ties, so two processes lay one model out alike.
class WeightsTable {
 public:
  /// Lays the tensors out for weights on this GPU, or with -1 on the host. With `cast`, those of
  /// `float16`, `bfloat16`, `float32` and `float64` get that type, which must be one of the four.
  /// Throws `invalid_argument` for any other, for a repeated name, and as TensorInfo does. It waits
  /// for none of the program's streams.
  WeightsTable(std::span<const WeightSource> sources, int device, std::optional<DType> cast = {});

  /// Returns the size of a version.
  [[nodiscard]] std::size_t bytes() const;

 private:
  friend class WeightsPublisher;

  std::shared_ptr<const detail::WeightsCopy> copy_;
};

/// The options for creating a channel of weights. None is required.
struct WeightsOptions {
  Backend backend = Backend::automatic;  ///< `host`, or `cuda_vmm`, which `automatic` chooses.
  int device = 0;                        ///< The GPU, as the owner's process numbers it.
  /// The most versions in memory at once, or 0 for as many as readers hold. With a limit, readers
  /// can hold the publisher up.
  std::size_t versions = 0;
  std::string socket = {};        ///< As in ChannelOptions.
  std::string socket_group = {};  ///< As in ChannelOptions.
};

/// Returns the options of a channel of weights. A Channel that is made with them keeps the newest
/// version while publishers come and go. Throws `invalid_argument` for `cuda_ipc`.
[[nodiscard]] ChannelOptions weights_channel(const WeightsOptions& options);

/// Publishes versions of a model's weights, for any WeightsReader of the same name.
///
/// One thread at a time may use it, but any may call `leave`. No call blocks unless it says so.
class WeightsPublisher {
 public:
  /// A version that is being written. Destroying it first waits for its copies, and publishes
  /// nothing.
  class Draft {
   public:
    /// Takes over the other's version.
    Draft(Draft&&) noexcept = default;
    Draft& operator=(Draft&&) = delete;
    /// Gives the version's memory back, unless it was published.
    ~Draft();

    /// Lets the GPU begin with the table's first `sources`, while you check that the others are
    /// still where the table says. None of those is read before a later call.
    void start(std::size_t sources);
    /// Blocks until everything has been copied, publishes the version with a `note` of your own,
    /// and returns its number. Throws `misuse` the second time.
    std::uint64_t publish(std::span<const std::byte> note = {});

   private:
    friend WeightsPublisher;

    Draft(std::shared_ptr<detail::Sender> sender, detail::RawLease lease,
          std::shared_ptr<const detail::WeightsCopy> copy, std::span<const DeviceStream> after);
    [[nodiscard]] WriteView slot() const;

    std::shared_ptr<detail::Sender> sender_;
    detail::RawLease lease_;
    std::shared_ptr<const detail::WeightsCopy> copy_;
    std::vector<DeviceStream> others_;  ///< To wait for on the CPU.
    std::optional<Stream> stream_;      ///< On which a GPU copies.
    std::size_t started_ = 0;
  };

  /// Creates the channel, which lasts as long as this object. It throws as the constructor of
  /// Producer does.
  explicit WeightsPublisher(std::string_view name, const WeightsOptions& options = {});
  /// Blocks until another process has created a channel of weights, and joins it. Returns the
  /// publisher, or `timed_out`. Throws `channel_full` if it has a publisher, and `invalid_argument`
  /// if it is another kind of channel.
  static Maybe<WeightsPublisher> attach(std::string_view name, const std::string& socket = {},
                                        Timeout timeout = forever);
  /// Takes over the other's place in the channel.
  WeightsPublisher(WeightsPublisher&&) noexcept = default;
  /// Calls `leave`, and takes over the other's place.
  WeightsPublisher& operator=(WeightsPublisher&& other) noexcept;
  /// Calls `leave`.
  ~WeightsPublisher() { leave(); }

  /// Copies the table's tensors after the work that is now on the streams in `after`, and blocks
  /// until readers can have them. Returns the version's number, or a status and throws as `begin`.
  Maybe<std::uint64_t> publish(const WeightsTable& table, std::span<const DeviceStream> after = {},
                               Timeout timeout = forever);
  /// Allocates a version, and reads no tensor yet. It blocks only while `versions` are in use.
  /// Otherwise it returns `timed_out`, `closed` or `owner_lost`. Throws `out_of_memory` if the
  /// device is full, `invalid_argument` if the table is for another device, and `misuse` if one of
  /// the streams is being captured into a graph.
  Maybe<Draft> begin(const WeightsTable& table, std::span<const DeviceStream> after = {},
                     Timeout timeout = forever);

  /// Returns the number of the channel's newest version, counting from 1, or 0 if it has none.
  [[nodiscard]] std::uint64_t version() const;
  /// Returns the GPU that has the weights, as this process numbers it, or -1 for the host.
  [[nodiscard]] int device() const;
  /// Gives up the channel. An owner closes it, and first blocks until its readers have taken the
  /// last version or that is a second old. Readers keep the versions that they hold.
  ///
  /// Afterwards `publish` and `begin` return `closed`, and the other calls throw it.
  void leave() noexcept;

 private:
  explicit WeightsPublisher(const std::shared_ptr<detail::Sender>& sender);
  [[nodiscard]] detail::Endpoint<detail::Sender>& endpoint() const;

  std::shared_ptr<detail::Endpoint<detail::Sender>> endpoint_;
};

}  // namespace baton
