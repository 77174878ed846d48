// The router and the experts.
#include <algorithm>
#include <functional>
#include <utility>

#include "engine/backend/cpu/pass.h"
#include "engine/backend/cpu/vector_math.h"

namespace strata::cpu {

void Pass::experts(const model::Layer& layer) {
  const model::Mixture& weights = layer.mixture;
  const auto& work = scratch_.mixture;
  const int used = shape_.mixture.used;
  if (weights.router.empty()) {
    for (int row = 0; row < row_count(); ++row) {
      for (int slice = 0; slice < used; ++slice) work.routes[row][slice] = {slice, row, slice};
    }
  } else {
    project(input_through(weights.router_norm),
            {{weights.router, work.scores}, {weights.shared_router, work.shared_score}});
    pool_.run(row_count(), [&](int row, int thread) { route(weights, row, thread); });
  }
  run_experts(layer);

  each_row([&](int row) {
    float* result = scratch_.result[row];
    const auto output = [&](int place) { return work.outputs[row * (used + 1) + place]; };
    std::fill_n(result, shape_.width, 0.0F);
    for (int place = 0; place < used; ++place)
      add_scaled(result, output(place), work.routes[row][place].weight, shape_.width);
    norm_in_place(result, weights.routed_result_norm, shape_.epsilon, shape_.width);
    if (!weights.shared.gate.empty()) {
      norm_in_place(output(used), weights.shared_result_norm, shape_.epsilon, shape_.width);
      const float weight = weights.shared_router.empty() ? 1 : exact::sigmoid(work.shared_score[row][0]);
      add_scaled(result, output(used), weight, shape_.width);
    }
    add_result(row, layer.mixture_result_norm);
    if (layer.scale != nullptr) scale(scratch_.residual[row], *layer.scale, shape_.residual_width());
  });
}

const Vectors& Pass::input_through(const float* norm) {
  if (norm == nullptr) return scratch_.input;
  const Vectors& normed = scratch_.mixture.other_input;
  each_row(
      [&](int row) { rms_norm(normed[row], scratch_.residual[row], norm, shape_.epsilon, shape_.width); });
  return normed;
}

// Ranks are integers, so even scores that are not numbers choose real experts.
void Pass::route(const model::Mixture& weights, int row, int thread) {
  const auto& work = scratch_.mixture;
  float* scores = work.scores[row];
  add_bias(scores, weights.router_bias, shape_.mixture.experts);
  const std::span ranks(work.ranks[thread], shape_.mixture.experts);
  for (int expert = 0; expert < shape_.mixture.experts; ++expert)
    ranks[expert] = sampling::rank(scores[expert], expert);
  const std::span best = select_best(ranks, shape_.mixture.used);
  std::ranges::sort(best, std::greater{});

  const std::span routes(work.routes[row], best.size());
  float total = 0;
  for (int place = 0; place < shape_.mixture.used; ++place) {
    const int expert = sampling::index_of(best[place]);
    routes[place] = {expert, row, place, std::exp(scores[expert] - sampling::value_of(best[0]))};
    total += routes[place].weight;
  }
  for (ExpertChoice& route : routes) {
    route.weight /= total;
    if (weights.expert_scales != nullptr) route.weight *= weights.expert_scales[route.expert];
  }
}

// Rows that chose the same expert share a task, and an expert's tasks follow each other, so that its
// weights come from RAM once.
void Pass::run_experts(const model::Layer& layer) {
  const auto& work = scratch_.mixture;
  const int used = shape_.mixture.used;
  backend::ExpertTask tasks[kExpertBatch];
  size_t count = 0;
  const float* inputs = scratch_.input[0];
  const auto flush = [&] { runner_.run({tasks, std::exchange(count, 0)}, inputs); };
  const auto add = [&](const backend::ExpertTask& fresh, int row, int place) {
    if (count == 0 || tasks[count - 1].expert.gate.data != fresh.expert.gate.data ||
        tasks[count - 1].row_count == kMaxWindow) {
      if (count == kExpertBatch) flush();
      tasks[count++] = fresh;
    }
    backend::ExpertTask& task = tasks[count - 1];
    task.rows[task.row_count++] = {row, work.outputs[row * (used + 1) + place]};
  };

  const std::span routes(work.by_expert[0], static_cast<size_t>(row_count()) * used);
  std::copy_n(work.routes[0], routes.size(), routes.begin());
  std::ranges::sort(routes, {}, &ExpertChoice::expert);
  for (const ExpertChoice& route : routes)
    add(loaded_.experts.task(layer.index, route.expert), route.row, route.place);
  if (layer.mixture.shared_norm != nullptr) {
    flush();
    inputs = input_through(layer.mixture.shared_norm)[0];
  }
  for (int row = 0; row < row_count() && !layer.mixture.shared.gate.empty(); ++row)
    add({layer.mixture.shared}, row, used);
  flush();
}

}  // namespace strata::cpu
