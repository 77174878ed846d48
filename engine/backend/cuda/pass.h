// The forward pass's operations as CUDA kernels, for the rows of one decode window or one prefill chunk.
//
// The two regimes differ in how they round operands and multiply by a matrix, mix the streams, wait for
// n-grams, run DeltaNet's heads and the routed experts, and read out logits. Everything else is here.
#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/cuda/activations.h"
#include "engine/backend/cuda/device_model.h"
#include "engine/model/forward.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/residual.h"
#include "kernels/cuda/routing.h"

namespace strata::cuda {

// Describes `rows` for the kernels, and after them the same rows one position lower, for the draft layer.
void describe_rows(const model::Shape& shape, std::span<const backend::Row> rows, RowInfo* info);

class Pass : public model::Operations {
 public:
  Pass(const DeviceModel& model, const LaunchContext& launch, const Activations& activations, Rows rows,
       const TokenRows& tokens)
      : model_(model),
        shape_(model.shape()),
        launch_(launch),
        at_(activations),
        rows_(rows),
        tokens_(tokens) {}

  // These enqueue all the card's layers, and the draft layer alone.
  void run() {
    run(0, [](const model::Layer& /*layer*/) { return false; });
  }
  void draft();
  // Enqueues the layers from `first` on, as model::forward does. Where it stops, the residual is complete.
  std::optional<int> run(int first, const std::function<bool(const model::Layer&)>& stops);

  void embed() final;
  void add_ngrams(const model::Layer& layer) final;
  void read_normed(const float* norm) final;
  void read_streams(const HyperConnection& connection) final;
  void deltanet(const model::Layer& layer) final;
  void attention(const model::Layer& layer) final;
  void experts(const model::Layer& layer) final;
  void keep_state(model::Carried state) final;
  void join_state(const model::DraftLayer& draft) final;
  void cache_keys(const model::Layer& layer) final;

 protected:
  ~Pass() = default;

  // Where the next product's vectors go, in the forms that `project` takes.
  [[nodiscard]] virtual Operand operand(float* values) const = 0;
  // Multiplies every row of `input` by each matrix that is not empty.
  virtual void project(std::initializer_list<Projection> projections, const Operand& input) = 0;

  // Makes the input and the stream gates from the normed streams.
  virtual void mix(const HyperConnection& connection, const Operand& normed) = 0;

  // How many of the first rows are known to stand before that position. A graph serves any position.
  [[nodiscard]] virtual int rows_before(int /*position*/) const { return 0; }

  // The kernels that follow may read the n-grams of TokenRows.
  virtual void await_ngrams(const model::Layer& layer) = 0;

  // Returns the heads' output.
  virtual Operand run_deltanet(const model::Layer& layer, const DeltaNetInputs& inputs) = 0;

  // Where run_experts wants the shared expert's gate and up, in their arrays of Activations.
  struct Strided {
    int first;
    int stride;
  };
  [[nodiscard]] virtual Strided shared_inner() const = 0;

  // The first chooses experts by the router's scores and fills Activations::weights, the second ::results.
  virtual void route(const model::Layer& layer, const Router& router) = 0;
  virtual void run_experts(const model::Layer& layer, const Router& router) = 0;

  [[nodiscard]] Streams streams() const { return {rows_.count, shape_.streams, shape_.width}; }
  [[nodiscard]] Operand input() const { return operand(at_.input); }
  // An operand from values that are there already.
  Operand rounded(float* values, size_t width);

  const DeviceModel& model_;
  const model::Shape& shape_;
  const LaunchContext& launch_;
  const Activations& at_;
  const Rows rows_;
  bool drafting_ = false;

 private:
  void add_result(const ResultNorms& norms, const float* weights = nullptr, int count = 1);
  void normalize_residual(const float* norm, const Operand& output);
  void exchange_states();
  Operand input_through(const float* norm);
  void project_heads(const model::Layer& layer, bool with_queries);
  void make_heads(const model::Layer& layer, bool with_queries, int first, Rows rows);
  void attend_rows(const model::Layer& layer, int first, int end, ChosenBlocks chosen);
  ChosenBlocks choose_keys(const model::Layer& layer);

  const TokenRows& tokens_;
  Rows attending_ = rows_;
  // A result waits here for the kernel that next reads the residual, which adds it on the way.
  ResidualUpdate pending_;
};

}  // namespace strata::cuda
