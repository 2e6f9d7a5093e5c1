// Converts a caller's options, which may be null or come from an older header.
#pragma once

#include <baton/baton.h>

#include <baton/options.hpp>

namespace baton::c {

ChannelOptions to_options(const baton_channel_options* given);
ClientOptions to_options(const baton_client_options* given);
ConsumerOptions to_options(const baton_consumer_options* given);
SubscriberOptions to_options(const baton_subscriber_options* given);

}  // namespace baton::c
