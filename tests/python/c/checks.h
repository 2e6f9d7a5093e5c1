// Assertions for the test programs of the C interface. A failed one ends the program.
#pragma once

#include <baton/baton.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PATIENCE (60 * BATON_SECOND)

#define CHECK(condition) check_that(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == BATON_OK)
/// The call must give this code, with these words in its message.
#define GIVES(call, code, words) CHECK((call) == (code) && strstr(baton_last_message(), words))

static inline void check_that(bool holds, const char* text, int line) {
  if (!holds) {
    fprintf(stderr, "line %d: %s\nthe last message: %s\n", line, text, baton_last_message());
    _Exit(1);
  }
}

static inline size_t size_of_lease(const baton_lease* lease) {
  size_t size = 0;
  OK(baton_lease_size(lease, &size));
  return size;
}

static inline uint64_t tag_of(const baton_lease* lease, size_t position) {
  uint64_t tag = 0;
  OK(baton_lease_tag(lease, position, &tag));
  return tag;
}

static inline baton_outcome outcome_of(const baton_lease* lease, size_t position) {
  baton_outcome outcome = BATON_OUTCOME_DONE;
  OK(baton_lease_outcome(lease, position, &outcome));
  return outcome;
}
