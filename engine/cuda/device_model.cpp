#include "engine/cuda/device_model.h"

#include <cmath>
#include <numbers>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/deltanet.h"
#include "kernels/cuda/routing.h"
#include "kernels/cuda/tile_plan.h"

namespace strata::cuda {
namespace {

DeviceMemory upload(const Gpu& gpu, const void* data, size_t bytes) {
  DeviceMemory memory = allocate_device(bytes);
  check(cudaMemcpyAsync(memory.get(), data, bytes, cudaMemcpyHostToDevice, gpu.stream()),
        "copy weights to the GPU");
  finish(gpu.stream());
  return memory;
}

DeviceMemory upload_rope_turns(const Gpu& gpu, const Rope& rope) {
  std::vector<double> turns(rope.size / 2);
  for (int pair = 0; pair < std::ssize(turns); ++pair) {
    turns[pair] = std::pow(rope.base, -2.0 * pair / rope.size) / (2 * std::numbers::pi);
  }
  return upload(gpu, turns.data(), turns.size() * sizeof(double));
}

}  // namespace

void require_gpu_support(const Model& model) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (!holds)
      throw Error("{}: the GPU kernels cannot take {}; set device to cpu", model.files().path().string(),
                  problem);
  };
  const Shape& shape = model.shape();
  require(attention_supports(shape.attention.head_size),
          fmt::format("attention heads of {} values", shape.attention.head_size));
  require(shape.deltanet.head_size == 0 || shape.deltanet.head_size == kDeltaNetHeadSize,
          fmt::format("DeltaNet heads of {} values", shape.deltanet.head_size));
  require(Router{shape.mixture.experts, shape.mixture.used}.fits(),
          fmt::format("{} of {} experts", shape.mixture.used, shape.mixture.experts));
  for (const gguf::Tensor& tensor : model.files().tensors()) {
    if (tensor.shape.size() == 1) continue;
    const Matrix row{nullptr, tensor.format, static_cast<int>(tensor.shape[0]), 1};
    const bool paired =
        tensor.name.find("ffn_gate") != std::string::npos || tensor.name.find("ffn_up") != std::string::npos;
    require(tile_fits(row, paired ? 2 : 1),
            fmt::format("the rows of {}, of {} each", tensor.name, format_bytes(row.bytes())));
  }
}

Convolution deltanet_convolution(const Shape& shape, const float* weights) {
  return {Convolution::Kind::silu, shape.deltanet.qkv_width(), shape.deltanet.conv_taps, 1, weights};
}

Convolution ngram_convolution(const Shape& shape, const float* weights) {
  return {Convolution::Kind::add_silu, shape.residual_width(), shape.ngrams.conv_taps, shape.ngrams.length,
          weights};
}

Convolution block_key_mean(const Shape& shape, const LayerShape& layer) {
  return {Convolution::Kind::mean, shape.indexer.head_size, layer.block_tokens};
}

SequenceState::SequenceState(Arena& arena, const Shape& shape, int context, int sequences) {
  const size_t count = sequences;
  const auto history = [&](const Convolution& convolution) {
    return arena.take<float>(count * convolution.history_floats());
  };
  for (const LayerShape& layer : shape.layers) {
    LayerState& state = layers.emplace_back();
    if (layer.ngrams) state.ngram_history = history(ngram_convolution(shape));
    if (layer.recurrent) {
      state.qkv_history = history(deltanet_convolution(shape));
      state.recurrent = arena.take<float>(count * shape.deltanet.value_width() * shape.deltanet.head_size);
    } else {
      state.keys = arena.take<Half>(count * context * shape.attention.kv_width());
      state.values = arena.take<Half>(count * context * shape.attention.kv_width());
    }
    if (layer.block_tokens > 0) {
      state.indexer_history = history(block_key_mean(shape, layer));
      state.block_keys =
          arena.take<Half>(count * ceil_div(context, layer.block_tokens) * shape.indexer.head_size);
    }
  }
}

// The dense weights pass through RAM before the experts take it.
DeviceModel::DeviceModel(const Gpu& gpu, const Model& model, int context, int sequences,
                         const WeightReader& reader)
    : gpu_(gpu),
      model_(model),
      context_(context),
      dense_(upload(gpu, model.read_dense(reader).data(), model.dense_bytes())),
      weights_(model.dense_at(dense_.get())),
      rope_turns_(upload_rope_turns(gpu, shape().attention.rope)),
      state_(shape(), context, sequences),
      ngrams_(model_),
      embedding_memory_(model.read_embedding(reader)),
      experts_(model, reader) {
  embedding_ = model.embedding_at(pin(embedding_memory_.data(), model.embedding_bytes() + kMatrixAlignment));
  for (int layer = 0; layer < shape().layer_count(); ++layer) {
    pinned_experts_.push_back(pin(experts_.start(layer, 0), model.experts()[layer].stored_bytes));
  }
}

const uint8_t* DeviceModel::pin(const uint8_t* start, size_t bytes) {
  auto* memory = const_cast<uint8_t*>(start);  // Pinning changes no byte.
  check(cudaHostRegister(memory, bytes, cudaHostRegisterMapped),
        fmt::format("pin {} of RAM", format_bytes(bytes)));
  pinnings_.emplace_back(memory);
  void* on_gpu = nullptr;
  check(cudaHostGetDevicePointer(&on_gpu, memory, 0), "map pinned RAM");
  return static_cast<const uint8_t*>(on_gpu);
}

}  // namespace strata::cuda
