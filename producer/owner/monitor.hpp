#pragma once

#include <thread>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// The owner's background thread: admits peers, repairs after dead ones and watches deadlines.
/// No job passes through it.
class Warden {
 public:
  Warden(std::shared_ptr<Seat> seat, bool owner_produces);
  Warden(const Warden&) = delete;
  Warden& operator=(const Warden&) = delete;
  /// Freeing a cuda-ipc pool while another process has it open is undefined. If one still has after
  /// a short wait, the thread lives on, and the pool with it, until the last has let go.
  ~Warden();

  /// Starts and stops answering on the channel's socket, if it has one.
  void open_door(const std::string& group);
  void close_door();
  std::size_t cancel_all();

 private:
  struct Duties;

  std::shared_ptr<Duties> duties_;
  std::thread thread_;
};

}  // namespace baton::detail
