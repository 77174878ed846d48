// An architecture's operations as CUDA kernels, for the rows of one decode window or one prefill chunk.
//
// The two regimes differ in how they multiply by a matrix, run the routed experts and read out logits.
// Everything else is here.
#pragma once

#include "engine/backend/backend.h"
#include "engine/cuda/activations.h"
#include "engine/cuda/device_model.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/product.h"
#include "kernels/cuda/residual.h"
#include "kernels/cuda/routing.h"

namespace strata::cuda {

// Describes `rows` for the kernels.
void describe_rows(std::span<const Row> rows, RowInfo* info);

class Pass : public Operations {
 public:
  Pass(const DeviceModel& model, const Queue& queue, const Activations& activations, Rows rows,
       const TokenRows& tokens)
      : model_(model), shape_(model.shape()), queue_(queue), at_(activations), rows_(rows), tokens_(tokens) {}

  // Enqueues the whole model.
  void run() { model_.model().run(model_.weights(), *this); }

  void embed() final;
  void add_ngrams(const Layer& layer) final;
  void read_normed(const float* norm) final;
  void read_streams(const HyperConnection& connection) final;
  void deltanet(const Layer& layer) final;
  void attention(const Layer& layer) final;
  void experts(const Layer& layer) final;

 protected:
  ~Pass() = default;

  // Multiplies every row of `input` by each matrix that is not empty.
  virtual void project(std::initializer_list<Product> products, const float* input) = 0;

  // Routes the input by the router's scores, and fills Activations::results and ::weights.
  virtual void run_experts(const Layer& layer, const Router& router) = 0;

  const DeviceModel& model_;
  const Shape& shape_;
  const Queue& queue_;
  const Activations& at_;
  Rows rows_;

 private:
  [[nodiscard]] Streams streams() const { return {rows_.count, shape_.streams, shape_.width}; }
  void add_result(const float* weights = nullptr, int count = 1);
  void normalize_residual(const float* norm, float* output);
  ChosenBlocks choose_keys(const Layer& layer);

  const TokenRows& tokens_;
  // A result waits here for the kernel that next reads the residual, which adds it on the way.
  Addend pending_;
};

}  // namespace strata::cuda
