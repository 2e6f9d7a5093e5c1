// The two ends of a value's journey through a slot: Parcel lays it out, and Reader finds it again.
//
// A note is a marshalled tuple: the bytes in the main region, the channel's device as the sender
// numbers it, whether CPU arrays lie in the host region, the arrays' places, and the body. A long
// note lies in the host region, and a tuple of three stands in for it: the bytes in the main
// region, and the note's offset and size.
#pragma once

#include "python/binding/values/region.hpp"

namespace baton::python {

/// A slot's main memory, which is on the channel's device, and its memory on the host.
using Regions = std::pair<Region, Region>;

/// A value's arrays, laid out for the two regions of a slot, and the note that describes them.
class Parcel {
 public:
  /// Each of `arrays` is a tuple of an adapter, an array, its source, and an object that keeps its
  /// memory alive. With None for `gpu`, all go to the main region.
  Parcel(nb::list arrays, nb::object body, nb::handle gpu, std::size_t most_note_bytes);

  [[nodiscard]] std::size_t bytes() const { return main_.bytes(); }
  [[nodiscard]] std::size_t host_bytes() const {
    return host_.bytes() + (long_note_ ? long_note_->size() : 0);
  }
  [[nodiscard]] const nb::bytes& note() const { return note_; }
  [[nodiscard]] const nb::list& arrays() const { return arrays_; }
  void forget_arrays() { arrays_ = nb::list{}; }

  /// Copies the arrays, each on its framework's current stream.
  void write(const Regions& regions) const;
  /// If the arrays already lie in the regions, returns a note that finds them there.
  [[nodiscard]] std::optional<nb::bytes> note_in_place(const Regions& regions) const;

 private:
  [[nodiscard]] nb::bytes note_for(nb::list places, const nb::list& host_places) const;

  nb::list arrays_;
  nb::object body_;
  bool splits_;
  int device_ = -1;
  Packing main_;
  Packing host_;
  std::vector<std::size_t> on_host_;  ///< The positions of `host_`'s arrays among all.
  nb::bytes note_;
  std::optional<nb::bytes> long_note_;
};

/// Returns the regions of a Python lease on one slot.
Regions regions_of(nb::handle item);
/// Returns the `device` of an endpoint or a lease. On a GPU channel, that starts CUDA.
int device_of(nb::handle owner);

void bind_reader(nb::module_& module);

}  // namespace baton::python
