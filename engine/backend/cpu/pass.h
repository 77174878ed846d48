// The model's operations on the CPU, for the rows of one window or chunk. docs/forward-pass.md has the
// formulas. The residual and the output are in pass.cpp, and each mixer has a file of its own, as has the
// draft layer.
//
// Work is divided among threads by rows, heads or rows of a matrix, and never within a sum.
// Called by the thread that calls the pool. Allocates only in the constructor.
#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/cpu/expert_store.h"
#include "engine/backend/cpu/scratch.h"
#include "engine/backend/cpu/sequence.h"
#include "engine/backend/cpu/vector_math.h"
#include "engine/backend/read_failure.h"
#include "engine/backend/workers/expert_runner.h"
#include "kernels/cpu/sampler.h"

namespace strata::cpu {

// A model in RAM, but for experts that stay in the file.
struct HostModel {
  HostModel(model::Model checked, const model::LoadContext& load, ExpertStore::Home expert_home,
            RotarySections sections);
  HostModel(const HostModel&) = delete;

  model::Model model;
  HostMemory dense_memory;
  HostMemory embedding_memory;
  model::Weights weights;
  Matrix embedding;
  Matrix draft_embedding;
  std::vector<double> rope_frequencies;
  std::vector<double> sliding_rope_frequencies;
  RotarySections rotary_sections;
  ExpertStore experts;
  model::NgramTable ngrams;
};

struct PausedChunk {
  int layer = 0;  // the next
  std::vector<float> residual;
};

class Pass final : public model::Operations {
 public:
  // The RAM that the constructor takes.
  static uint64_t bytes(const model::Model& model, const PassLimits& limits);

  // All that is passed must outlive the step.
  Pass(const HostModel& loaded, std::span<const Sequence> sequences, const PassLimits& limits,
       backend::Pool& pool, Isa isa);

  // A RowChecker must have admitted what these are given.
  void run(std::span<const backend::Row> rows);
  // Goes on from `paused`, unless that is empty, and leaves it empty unless `pause` has stopped it.
  void run(std::span<const backend::Row> rows, std::optional<PausedChunk>& paused,
           const backend::Pause& pause);
  void draft(std::span<const backend::Row> rows);
  void keep_drafts(int sequence, int count);

 private:
  struct Projection {
    const Matrix& matrix;  // skipped if empty
    const Vectors& output;
  };

  struct Convolution {
    const float* weights;  // [channel][tap]
    int taps;
    int dilation;
    int layer;
    Recent LayerMemory::*inputs;
  };

  void embed() override;
  void add_ngrams(const model::Layer& layer) override;
  void read_normed(const float* norm) override;
  void read_streams(const HyperConnection& connection) override;
  void deltanet(const model::Layer& layer) override;
  void attention(const model::Layer& layer) override;
  void experts(const model::Layer& layer) override;
  void read_out(const Matrix& output) override;
  void keep_state(model::Carried state) override;
  void join_state(const model::DraftLayer& draft) override;
  void cache_keys(const model::Layer& layer) override;

  void begin(std::span<const backend::Row> rows, bool drafting);
  // The embedding of the row's token, or its image's vector.
  void look_up(const Matrix& table, int row, float* to) const;
  // Multiplies the first `count` vectors of `input`, or every row's, by each matrix. The first is never
  // empty.
  void project(const Vectors& input, std::initializer_list<Projection> projections, int count = -1);
  // Replaces each row's vector by the silu of its convolution with its sequence's earlier ones.
  void convolve(const Vectors& vectors, const Convolution& convolution);
  void add_result(int row, const float* norm);
  // Ends a mixer.
  void add_projection(const model::Layer& layer, const Vectors& input, const Matrix& matrix,
                      const float* bias = nullptr);

  void run_deltanet_head(const model::Layer& layer, int row, int head, int thread);
  void update_head(const model::Layer& layer, const DeltaUpdates& updates, int token, int head, float* state,
                   float* output);
  void replay_deltanet(const model::Layer& layer, const Sequence& sequence, int drafts);

  [[nodiscard]] Rotation rotation_at(const model::Layer& layer, int row, int position) const;
  void cache_keys_and_values(const model::Layer& layer, int row);
  void prepare_queries(const model::Layer& layer, int row);
  void attend(const model::Layer& layer, int row, int first_head, int heads, int thread);
  void cache_block_key(const model::Layer& layer, int row);
  void choose_blocks(const model::Layer& layer, int row, int thread);

  // The residual through another norm than the input's, or the input if `norm` is null.
  const Vectors& input_through(const float* norm);
  void route(const model::Mixture& weights, int row, int thread);
  void run_experts(const model::Layer& layer);

  void recall_state(int row);

  [[nodiscard]] int row_count() const { return static_cast<int>(rows_.size()); }
  [[nodiscard]] const Sequence& sequence_of(int row) const { return sequences_[rows_[row].sequence]; }
  // Where the row stands for attention: -1 for a sequence's first row in the draft layer.
  [[nodiscard]] int attention_position(int row) const { return rows_[row].position() - lag_; }

  // The draft layer's rows count as drafts. A row that is no draft has all of them ahead of it.
  [[nodiscard]] int first_draft(int row) const {
    return drafting_ || rows_[row].draft ? sequence_of(row).first_draft() : rows_[row].position() + 1;
  }

  // The vector of a position up to the row's own, as the row sees it.
  [[nodiscard]] float* recent(const Recent& vectors, int row, int position) const {
    return vectors.at(position, first_draft(row));
  }

  template <class Work>
  void each_row(const Work& work) {
    pool_.run(row_count(), [&](int row, int /*thread*/) { work(row); });
  }

  const HostModel& loaded_;
  const model::Shape& shape_;
  std::span<const Sequence> sequences_;
  backend::Pool& pool_;
  const Kernels& kernels_;
  HostMemory memory_;
  Scratch scratch_;
  backend::ExpertRunner runner_;
  std::vector<TokenSampler> samplers_;  // one for each row of scratch_.logits
  std::span<const backend::Row> rows_;
  bool drafting_ = false;
  int lag_ = 0;  // 1 in the draft layer
  backend::ReadFailures failures_;
};

// How many tasks go to the ExpertRunner at once.
inline constexpr int kExpertBatch = 64;

}  // namespace strata::cpu
