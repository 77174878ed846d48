#include "engine/backend/cpu/pass.h"

#include <algorithm>
#include <cassert>

#include "engine/backend/cpu/vector_math.h"
#include "engine/base/units.h"
#include "engine/model/forward.h"

namespace strata::cpu {
namespace {

size_t scratch_bytes(const model::Model& model, const PassLimits& limits) {
  Arena arena;
  const Scratch measured(model, limits, arena);
  return arena.used_bytes();
}

Scratch scratch_in(const HostMemory& memory, const model::Model& model, const PassLimits& limits) {
  Arena arena(memory.data());
  return {model, limits, arena};
}

backend::ExpertLimits expert_limits(const model::Shape& shape, const PassLimits& limits) {
  return {.width = shape.width,
          .inner_width = std::max(shape.mixture.width, shape.mixture.shared_width),
          .tasks = kExpertBatch,
          .inputs = limits.rows,
          .activation = shape.mixture.activation};
}

// Rows that are worth a claim, and that stay in the L2 cache while many vectors pass.
int chunk_rows(const Matrix& matrix) {
  return round_up(static_cast<int>(ceil_div(64 * kKiB, matrix.row_bytes())), 4);
}

}  // namespace

HostModel::HostModel(model::Model checked, const model::LoadContext& load, ExpertStore::Home expert_home,
                     RotarySections sections)
    : model(std::move(checked)),
      dense_memory(model.read_dense(load)),
      embedding_memory(model.read_embedding(load)),
      weights(model.dense_at(dense_memory.data())),
      embedding(model.embedding_at(embedding_memory.data())),
      draft_embedding(model.draft_embedding_at(embedding_memory.data())),
      rope_frequencies(model.read_rope_frequencies()),
      sliding_rope_frequencies(model.shape().family->sliding ? model.read_rope_frequencies({.sliding = true})
                                                             : std::vector<double>()),
      rotary_sections(sections),
      experts(model, load, expert_home),
      ngrams(model) {}

uint64_t Pass::bytes(const model::Model& model, const PassLimits& limits) {
  return scratch_bytes(model, limits) +
         backend::ExpertRunner::bytes(expert_limits(model.shape(), limits), limits.threads) +
         kMaxWindow * TokenSampler::bytes(model.shape().vocabulary);
}

Pass::Pass(const HostModel& loaded, std::span<const Sequence> sequences, const PassLimits& limits,
           backend::Pool& pool, Isa isa)
    : loaded_(loaded),
      shape_(loaded.model.shape()),
      sequences_(sequences),
      pool_(pool),
      kernels_(kernels_for(isa)),
      memory_(scratch_bytes(loaded.model, limits)),
      scratch_(scratch_in(memory_, loaded.model, limits)),
      runner_(pool, expert_limits(shape_, limits), isa),
      samplers_(kMaxWindow, TokenSampler(shape_.vocabulary)) {}

void Pass::begin(std::span<const backend::Row> rows, bool drafting) {
  rows_ = rows;
  drafting_ = drafting;
  lag_ = 0;
  failures_ = {};
}

void Pass::run(std::span<const backend::Row> rows) {
  std::optional<PausedChunk> none;
  run(rows, none, [] { return false; });
}

void Pass::run(std::span<const backend::Row> rows, std::optional<PausedChunk>& paused,
               const backend::Pause& pause) {
  begin(rows, /*drafting=*/false);
  for (const backend::Row& row : rows) {
    if (!row.draft) sequences_[row.sequence].set_first_draft(row.position() + 1);
  }
  const int first = paused ? paused->layer : 0;
  if (paused) std::ranges::copy(paused->residual, scratch_.residual[0]);
  paused.reset();
  const std::optional<int> stopped =
      model::forward(loaded_.weights, *this, first,
                     [&](const model::Layer& layer) { return layer.index > first && pause(); });
  failures_.throw_if_any(rows);
  if (stopped) paused = PausedChunk{*stopped, {scratch_.residual[0], scratch_.residual[rows.size()]}};
}

void Pass::keep_drafts(int sequence, int count) {
  if (count == 0) return;
  sequences_[sequence].keep_drafts(count);
  for (const model::Layer& layer : loaded_.weights.layers) {
    if (layer.shape.recurrent) replay_deltanet(layer, sequences_[sequence], count);
  }
}

void Pass::project(const Vectors& input, std::initializer_list<Projection> projections, int count) {
  assert(projections.size() <= kMostProjections);
  if (count < 0) count = row_count();
  const Projection* projection = projections.begin();
  const int width = projection->matrix.columns;  // The input's vectors may have room for more.
  const Table<Stripe> quantized = scratch_.quantized.cut(stripes_for(width));
  int chunk_ends[kMostProjections];
  int chunks = 0;
  bool has_blocks = false;
  for (size_t p = 0; p < projections.size(); ++p) {
    if (const Matrix& matrix = projection[p].matrix; !matrix.empty()) {
      chunks += ceil_div(matrix.rows, chunk_rows(matrix));
      has_blocks |= !is_float(matrix.format);
      for (int v = 0; v < count; ++v)
        scratch_.products[p][v] = {input[v], quantized[v], projection[p].output[v]};
    }
    chunk_ends[p] = chunks;
  }
  if (has_blocks) {
    pool_.run(count, [&](int v, int /*thread*/) { kernels_.quantize(input[v], width, quantized[v]); });
  }
  pool_.run(chunks, [&](int chunk, int /*thread*/) {
    size_t p = 0;
    while (chunk >= chunk_ends[p]) ++p;
    const Matrix& matrix = projection[p].matrix;
    const int first = (chunk - (p > 0 ? chunk_ends[p - 1] : 0)) * chunk_rows(matrix);
    kernels_.multiply(matrix, first, std::min(first + chunk_rows(matrix), matrix.rows), scratch_.products[p],
                      count);
  });
}

void Pass::convolve(const Vectors& vectors, const Convolution& convolution) {
  constexpr int kChunkChannels = 512;
  const int taps = convolution.taps;
  pool_.run(ceil_div(vectors.width(), kChunkChannels), [&](int chunk, int /*thread*/) {
    const int first = chunk * kChunkChannels;
    const int channels = std::min(kChunkChannels, vectors.width() - first);
    for (int row = 0; row < row_count(); ++row) {
      const Recent& inputs = sequence_of(row).layer(convolution.layer).*convolution.inputs;
      const int position = rows_[row].position();
      float* values = vectors[row] + first;
      std::copy_n(values, channels, recent(inputs, row, position) + first);
      std::fill_n(values, channels, 0.0F);
      for (int tap = 0; tap < taps; ++tap) {
        const int earlier = position - (taps - 1 - tap) * convolution.dilation;
        if (earlier < 0) continue;
        const float* input = recent(inputs, row, earlier) + first;
        const float* weights = convolution.weights + first * taps + tap;
        for (int i = 0; i < channels; ++i) values[i] += weights[i * taps] * input[i];
      }
      kernels_.gate_by_sigmoid(values, values, channels);
    }
  });
}

void Pass::look_up(const Matrix& table, int row, float* to) const {
  if (const float* vector = rows_[row].image_vector) {
    std::copy_n(vector, shape_.width, to);
  } else {
    dequantize(table.format, table.row(rows_[row].token()), std::span(to, shape_.width));
  }
}

void Pass::embed() {
  each_row([&](int row) {
    float* residual = scratch_.residual[row];
    look_up(loaded_.embedding, row, residual);
    scale(residual, shape_.scales.embedding, shape_.width);
    for (int stream = 1; stream < shape_.streams; ++stream) {
      std::copy_n(residual, shape_.width, residual + stream * shape_.width);
    }
  });
}

void Pass::read_normed(const float* norm) {
  each_row([&](int row) {
    rms_norm(scratch_.input[row], scratch_.residual[row], norm, shape_.epsilon, shape_.width);
    scratch_.stream_weights[row][0] = 1;
  });
}

void Pass::read_streams(const HyperConnection& connection) {
  const auto& work = scratch_.streams;
  const float share = 1 / static_cast<float>(shape_.streams);
  each_row([&](int row) {
    rms_norm(work.normed[row], scratch_.residual[row], connection.norm, shape_.epsilon, shape_.width,
             shape_.streams);
  });
  project(work.normed, {{connection.down, work.low_rank}, {connection.inject, scratch_.stream_weights}});
  each_row([&](int row) {
    scale(work.low_rank[row], share, shape_.stream_rank);
    kernels_.gate_by_sigmoid(work.low_rank[row], work.low_rank[row], shape_.stream_rank);
    for (float& weight : std::span(scratch_.stream_weights[row], shape_.streams)) {
      weight = 2 * exact::sigmoid(weight * share);
    }
  });
  project(work.low_rank, {{connection.up, work.gates}});
  each_row([&](int row) {
    kernels_.gate_by_sigmoid(work.normed[row], work.gates[row], shape_.residual_width());
    std::fill_n(scratch_.input[row], shape_.width, 0.0F);
    for (int stream = 0; stream < shape_.streams; ++stream) {
      add_scaled(scratch_.input[row], work.normed[row] + stream * shape_.width, share, shape_.width);
    }
  });
}

void Pass::add_result(int row, const float* norm) {
  norm_in_place(scratch_.result[row], norm, shape_.epsilon, shape_.width);
  for (int stream = 0; stream < shape_.streams; ++stream) {
    add_scaled(scratch_.residual[row] + stream * shape_.width, scratch_.result[row],
               scratch_.stream_weights[row][stream] * shape_.scales.residual, shape_.width);
  }
}

void Pass::add_projection(const model::Layer& layer, const Vectors& input, const Matrix& matrix,
                          const float* bias) {
  project(input, {{matrix, scratch_.result}});
  each_row([&](int row) {
    add_bias(scratch_.result[row], bias, shape_.width);
    add_result(row, layer.mixer_result_norm);
  });
}

void Pass::read_out(const Matrix& output) {
  for (int row = 0; row < row_count();) {
    // The next few rows that want logits.
    const backend::Row* wanting[kMaxWindow];
    int count = 0;
    for (; row < row_count() && count < kMaxWindow; ++row) {
      if (rows_[row].readout == nullptr) continue;
      std::copy_n(scratch_.input[row], shape_.width, scratch_.result[count]);
      wanting[count++] = &rows_[row];
    }
    if (count == 0) return;
    project(scratch_.result, {{output, scratch_.logits}}, count);
    pool_.run(count, [&](int i, int /*thread*/) {
      backend::Readout& readout = *wanting[i]->readout;
      if (const float cap = shape_.scales.logit_cap; cap > 0)
        kernels_.soft_cap(scratch_.logits[i], cap, shape_.vocabulary);
      const std::span<const float> logits(scratch_.logits[i], shape_.vocabulary);
      if (!readout.logits.empty()) std::ranges::copy(logits, readout.logits.begin());
      readout.choice = samplers_[i].choose(logits, readout.sampler, wanting[i]->position(),
                                           readout.adjustments, readout.allowed);
    });
  }
}

}  // namespace strata::cpu
