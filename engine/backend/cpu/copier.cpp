#include "engine/backend/cpu/copier.h"

#include <algorithm>
#include <cassert>
#include <functional>

#include "engine/backend/cpu/kv_codec.h"

namespace strata::cpu {
namespace {

struct Saver {
  std::span<uint8_t> rest;
  bool finite = true;

  void operator()(std::span<const uint8_t> piece, Format format) {
    finite &= all_finite(format, piece);
    std::ranges::copy(piece, rest.begin());
    rest = rest.subspan(piece.size());
  }
};

struct Loader {
  std::span<const uint8_t> rest;

  void operator()(std::span<uint8_t> piece, Format /*format*/) {
    std::ranges::copy(rest.first(piece.size()), piece.begin());
    rest = rest.subspan(piece.size());
  }
};

template <class Visit>
void each_entries(const Sequence& sequence, int layer, const AttentionShape& shape, int from, int to,
                  const Visit& visit) {
  while (from < to) {
    const int count = std::min(to - from, Sequence::kPageTokens - from % Sequence::kPageTokens);
    for (int head = 0; head < shape.kv_heads; ++head) {
      for (uint8_t* entries : {sequence.key(layer, head, from), sequence.value(layer, head, from)})
        visit(std::span(entries, count * sequence.entry_bytes(layer)), sequence.kv_format());
    }
    from += count;
  }
}

}  // namespace

template <class Visit>
void Copier::each_piece(const Sequence& sequence, int from, int to, const Visit& visit) const {
  for (int layer = 0; layer < shape_.all_layer_count(); ++layer) {
    const bool is_draft = layer == shape_.layer_count();
    const model::LayerShape& shape = is_draft ? *shape_.draft : shape_.layers[layer];
    // The draft layer's entry for a position depends on the next token, so it belongs to that one's history.
    if (is_draft) {
      from = std::max(from - 1, 0);
      to = std::max(to - 1, 0);
    }
    if (const int block = shape.block_tokens; block > 0) {
      const Vectors& keys = sequence.layer(layer).block_keys;
      visit(std::span(reinterpret_cast<uint8_t*>(keys[from / block]),
                      reinterpret_cast<uint8_t*>(keys[to / block])),
            Format::F32);
    }
    if (!shape.recurrent && !shape.sliding) each_entries(sequence, layer, shape_.attention, from, to, visit);
  }
}

template <class Visit>
void Copier::each_window_piece(const Sequence& sequence, int length, const Visit& visit) const {
  const int from = std::max(length - shape_.sliding_attention.window, 0);
  for (int layer = 0; layer < shape_.layer_count(); ++layer) {
    if (shape_.layers[layer].sliding)
      each_entries(sequence, layer, shape_.sliding_attention, from, length, visit);
  }
}

uint64_t Copier::state_bytes() const {
  uint64_t bytes = sequences_[0].state().size();
  each_window_piece(sequences_[0], std::min(shape_.sliding_attention.window, context_),
                    [&](std::span<uint8_t> piece, Format) { bytes += piece.size(); });
  return bytes;
}

uint64_t Copier::history_bytes(int from, int to) const {
  uint64_t bytes = 0;
  each_piece(sequences_[0], from, to, [&](std::span<uint8_t> piece, Format) { bytes += piece.size(); });
  return bytes;
}

bool Copier::save_state(int sequence, std::span<uint8_t> bytes) {
  assert(bytes.size() == state_bytes());
  const Sequence& saved = sequences_[sequence];
  Saver save{bytes};
  save(saved.state(), Format::F32);
  each_window_piece(saved, saved.first_draft(), std::ref(save));
  std::ranges::fill(save.rest, 0);  // A short text does not fill its windows.
  return save.finite;
}

bool Copier::save_history(int sequence, int from, int to, std::span<uint8_t> bytes) {
  assert(bytes.size() == history_bytes(from, to));
  Saver save{bytes};
  each_piece(sequences_[sequence], from, to, std::ref(save));
  return save.finite;
}

void Copier::load_history(int sequence, int from, int to, std::span<const uint8_t> bytes) {
  assert(bytes.size() == history_bytes(from, to));
  memory_.hold(sequence, to);
  Loader load{bytes};
  each_piece(sequences_[sequence], from, to, std::ref(load));
}

void Copier::resume(int sequence, int length, std::span<const uint8_t> state) {
  assert(state.size() == state_bytes());
  Loader load{state};
  load(sequences_[sequence].state(), Format::F32);
  each_window_piece(sequences_[sequence], length, std::ref(load));
  sequences_[sequence].set_first_draft(length);
  lengths_.set_length(sequence, length);
}

}  // namespace strata::cpu
