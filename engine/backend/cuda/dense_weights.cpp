#include "engine/backend/cuda/dense_weights.h"

#include <algorithm>

#include "engine/base/platform/parallel_for.h"
#include "kernels/cuda/elementwise.h"
#include "kernels/formats/interleaved.h"

namespace strata::cuda {
namespace {

// Both lists have empty matrices too. The draft layer may repeat a projection.
struct Matrices {
  std::vector<Matrix*> projections;
  std::vector<Matrix*> connections;

  explicit Matrices(model::Weights& weights) {
    for (model::Layer& layer : weights.layers) add(layer);
    add(weights.output_input);
    projections.push_back(&weights.output);
    if (!weights.draft) return;
    add(weights.draft->layer);
    add(weights.draft->output_input);
    projections.insert(projections.end(), {&weights.draft->join, &weights.draft->output});
  }

  void add(model::Input& input) {
    connections.insert(connections.end(), {&input.streams.down, &input.streams.up, &input.streams.inject});
  }

  void add(model::Layer& layer) {
    add(layer.mixer_input);
    add(layer.mixture_input);
    DeltaNet& deltanet = layer.deltanet;
    Attention& attention = layer.attention;
    model::Mixture& mixture = layer.mixture;
    projections.insert(projections.end(),
                       {&layer.ngrams.key, &layer.ngrams.value, &deltanet.qkv, &deltanet.gate,
                        &deltanet.alpha, &deltanet.beta, &deltanet.output, &attention.query, &attention.key,
                        &attention.value, &attention.output, &layer.indexer.query, &layer.indexer.key,
                        &mixture.router, &mixture.shared_router, &mixture.shared.gate, &mixture.shared.up});
  }
};

// The largest first.
std::vector<Matrix> distinct(std::span<Matrix* const> matrices) {
  std::vector<Matrix> found;
  for (const Matrix* matrix : matrices) {
    if (!matrix->empty() && std::ranges::count(found, matrix->data, &Matrix::data) == 0)
      found.push_back(*matrix);
  }
  std::ranges::sort(found, std::greater{}, &Matrix::bytes);
  return found;
}

}  // namespace

DenseWeights::DenseWeights(const Gpu& gpu, const model::Model& model, const model::LoadContext& load)
    : memory(allocate_device(model.dense_bytes())), weights(model.dense_at(memory.get())) {
  const HostMemory image = model.read_dense(load);
  const Matrices matrices(weights);
  const std::vector<Matrix> projections = distinct(matrices.projections);
  parallel_for(load.cpus, projections.size(), [&](size_t i) {
    interleave(projections[i], image.data() + (projections[i].data - memory.get()));
  });
  for (Matrix* matrix : matrices.projections) matrix->interleaved = true;
  start_copy(memory.get(), image.data(), model.dense_bytes(), gpu.stream());

  for (Matrix* matrix : matrices.connections) {
    if (matrix->format != Format::BF16) continue;
    bfloats_to_halves(gpu.launch(), memory.get() + (matrix->data - memory.get()),
                      static_cast<size_t>(matrix->rows) * matrix->columns);
    matrix->format = Format::F16;
  }
  finish(gpu.stream());
}

}  // namespace strata::cuda
