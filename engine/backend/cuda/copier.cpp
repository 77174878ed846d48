#include "engine/backend/cuda/copier.h"

#include <algorithm>
#include <cassert>

#include "engine/base/units.h"
#include "kernels/cuda/elementwise.h"

namespace strata::cuda {
namespace {

// A round has a huge page for each of up to 32 threads.
constexpr uint64_t kMostBufferBytes = 64 * kMiB;

}  // namespace

Copier::Copier(const DeviceModel& model, VramPool& pool, backend::RowChecker& lengths, RunJobs run_jobs)
    : model_(model),
      pool_(pool),
      lengths_(lengths),
      buffer_(model.gpu().stream(),
              std::min(kMostBufferBytes, state_bytes() + history_bytes(0, model.context())),
              std::move(run_jobs)) {}

uint64_t Copier::state_bytes() const { return bytes_of(state(0, model_.context())); }
uint64_t Copier::history_bytes(int from, int to) const { return bytes_of(history(0, from, to)); }

// A short text does not fill its sliding windows.
bool Copier::save_state(int sequence, std::span<uint8_t> bytes) {
  const Regions regions = state(sequence, lengths_.length(sequence));
  std::ranges::fill(bytes.subspan(bytes_of(regions)), 0);
  return save(regions, bytes.first(bytes_of(regions)));
}

bool Copier::save_history(int sequence, int from, int to, std::span<uint8_t> bytes) {
  return save(history(sequence, from, to), bytes);
}

void Copier::load_history(int sequence, int from, int to, std::span<const uint8_t> bytes) {
  pool_.hold(sequence, to);
  load(history(sequence, from, to), bytes);
}

void Copier::resume(int sequence, int length, std::span<const uint8_t> state) {
  pool_.hold(sequence, length);
  const Regions regions = this->state(sequence, length);
  load(regions, state.first(bytes_of(regions)));
  lengths_.set_length(sequence, length);
}

Copier::Regions Copier::state(int sequence, int length) const {
  const model::Shape& shape = model_.shape();
  Regions regions;
  const auto add = [&](float* all, size_t floats) {
    if (all == nullptr || floats == 0) return;
    regions.push_back(
        {reinterpret_cast<uint8_t*>(all + sequence * floats), floats * sizeof(float), Format::F32});
  };
  const DeltaNetState& deltanets = model_.sequence_memory().state().all_deltanets;
  add(deltanets.states, deltanets.sequence_stride);
  for (int layer = 0; const model::LayerShape& layer_shape : shape.all_layers()) {
    const LayerState& state = model_.state(layer);
    add(state.ngram_history, ngram_convolution(shape).history_floats());
    add(state.deltanet.history, deltanet_convolution(shape.deltanet).history_floats());
    add(state.indexer_history, block_key_mean(shape, layer_shape).history_floats());
    add(state.state_history, state_delay(shape).history_floats());
    if (layer_shape.sliding) {  // The window may wrap around the end of its ring.
      const size_t ring = static_cast<size_t>(sequence) * state.capacity;
      const int count = std::min(length, shape.sliding_attention.window);
      const int first = (length - count) % state.capacity;
      const int wrapped = std::max(0, first + count - state.capacity);
      add_entries(regions, layer, ring + first, count - wrapped);
      add_entries(regions, layer, ring, wrapped);
    }
    ++layer;
  }
  return regions;
}

Copier::Regions Copier::history(int sequence, int from, int to) const {
  const model::Shape& shape = model_.shape();
  Regions regions;
  for (int layer = 0; const model::LayerShape& layer_shape : shape.all_layers()) {
    if (layer == shape.layer_count()) {  // The draft layer's entries stand one position lower.
      from = std::max(from - 1, 0);
      to = std::max(to - 1, 0);
    }
    if (!layer_shape.recurrent && !layer_shape.sliding)
      add_entries(regions, layer, static_cast<size_t>(sequence) * model_.context() + from, to - from);
    if (const int block = layer_shape.block_tokens; block > 0 && from / block < to / block) {
      const size_t first = static_cast<size_t>(sequence) * ceil_div(model_.context(), block) + from / block;
      const size_t size = shape.indexer.head_size;
      regions.push_back({reinterpret_cast<uint8_t*>(model_.state(layer).block_keys + first * size),
                         (to / block - from / block) * size * sizeof(Half), Format::F16});
    }
    ++layer;
  }
  return regions;
}

void Copier::add_entries(Regions& regions, int layer, size_t first, int count) const {
  const model::Shape& shape = model_.shape();
  const size_t size =
      shape.attention_of(layer < shape.layer_count() ? shape.layers[layer] : *shape.draft).kv_width();
  const auto add = [&](void* cache, size_t entry_bytes, std::optional<Format> floats) {
    if (cache != nullptr && count > 0)
      regions.push_back({static_cast<uint8_t*>(cache) + first * entry_bytes, count * entry_bytes, floats});
  };
  for (const HeadStore& cache : {model_.state(layer).keys, model_.state(layer).values}) {
    const bool codes = cache.scales != nullptr;
    add(cache.data, codes ? size : size * sizeof(Half), codes ? std::nullopt : std::optional(Format::F16));
    add(cache.scales, size / kGroupValues * sizeof(Half), Format::F16);
  }
}

uint64_t Copier::bytes_of(const Regions& regions) {
  uint64_t bytes = 0;
  for (const Region& region : regions) bytes += region.bytes;
  return bytes;
}

std::vector<std::span<uint8_t>> Copier::stretches_of(const Regions& regions) {
  std::vector<std::span<uint8_t>> stretches;
  for (const Region& region : regions) stretches.emplace_back(region.start, region.bytes);
  return stretches;
}

bool Copier::save(const Regions& regions, std::span<uint8_t> bytes) {
  assert(bytes.size() == bytes_of(regions));
  int& found = *reinterpret_cast<int*>(found_.get());
  found = 0;
  for (const auto& [start, size, floats] : regions) {
    if (floats) find_non_finite(model_.gpu().launch(), *floats, start, size, &found);
  }
  buffer_.download(stretches_of(regions), bytes);
  return found == 0;
}

void Copier::load(const Regions& regions, std::span<const uint8_t> bytes) {
  assert(bytes.size() == bytes_of(regions));
  buffer_.upload(bytes, stretches_of(regions));
}

}  // namespace strata::cuda
