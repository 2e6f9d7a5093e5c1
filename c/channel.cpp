#include "c/handles.hpp"
#include "c/options.hpp"

using namespace baton;
using namespace baton::c;

baton_code baton_channel_create(const char* name, const baton_channel_options* options,
                                baton_channel** channel) {
  return open(name, channel, [&](auto text) { return Channel{text, to_options(options)}; });
}

baton_code baton_channel_drain(baton_channel* channel, baton_time timeout) {
  return drain(channel, timeout);
}

baton_code baton_channel_close(baton_channel* channel, baton_time drain_timeout,
                               size_t* cancelled) {
  return close(channel, drain_timeout, cancelled);
}

baton_code baton_channel_leave(baton_channel* channel) { return leave(channel); }

void baton_channel_destroy(baton_channel* channel) { delete channel; }
