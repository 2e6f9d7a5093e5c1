// A C consumer that squares each job's floats in place, on a host channel: example_squares NAME
#include <baton/baton.h>
#include <stdio.h>

static baton_code square(baton_lease* job) {
  baton_tensor tensor;
  const baton_code code = baton_lease_tensor(job, 0, nullptr, &tensor);
  if (code != BATON_OK) {
    return code;
  }
  if (tensor.dtype != BATON_FLOAT32 || tensor.rank != 1) {
    return baton_lease_fail(job, 0, "expected a vector of float32");
  }
  float* values = tensor.data;
  for (int64_t i = 0; i < tensor.shape[0]; ++i) {
    values[i * tensor.strides[0]] *= values[i * tensor.strides[0]];
  }
  return BATON_OK;
}

int main(int argc, char** argv) {
  baton_consumer* consumer = nullptr;
  baton_lease* job = nullptr;
  baton_code code =
      baton_consumer_attach(argc > 1 ? argv[1] : "squares", nullptr, 60 * BATON_SECOND, &consumer);
  if (code == BATON_OK) {
    code = baton_lease_create(&job);
  }
  while (code == BATON_OK) {
    code = baton_consumer_receive(consumer, job, BATON_NO_STREAM, 1, BATON_FOREVER, 0);
    if (code == BATON_OK) {
      code = square(job);
    }
    if (code == BATON_OK) {
      code = baton_consumer_complete(consumer, job);
    }
  }
  const bool ended_well = code == BATON_FINISHED || code == BATON_CLOSED;
  if (!ended_well) {
    fprintf(stderr, "%s\n", baton_last_message());
  }
  baton_lease_destroy(job);
  baton_consumer_destroy(consumer);
  return ended_well ? 0 : 1;
}
