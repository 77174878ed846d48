// Small models on either back end.
#pragma once

#include "engine/backend/cpu/cpu_backend.h"
#include "tests/gpu/gpu_test.h"
#include "tests/support/tiny_model.h"

namespace strata::test {

inline constexpr int kVocabulary = 320;

class WrittenModel {
 public:
  explicit WrittenModel(const ModelSpec& spec)
      : files_(make_model(spec).write(folder_ / "tiny.gguf")), model_(files_) {}
  explicit WrittenModel(const std::filesystem::path& path) : files_(path), model_(files_) {}

  [[nodiscard]] const model::Shape& shape() const { return model_.shape(); }
  [[nodiscard]] const model::Model& model() const { return model_; }

  [[nodiscard]] std::unique_ptr<backend::Backend> on_gpu(const backend::BackendOptions& options = {}) const {
    return cuda::open_cuda_backend(model_, options, plan_cpus(probe_machine()));
  }

  [[nodiscard]] std::unique_ptr<backend::Backend> on_cpu(const backend::BackendOptions& options = {}) const {
    return cpu::open_cpu_backend(model_, options, plan_cpus(probe_machine()));
  }

 private:
  TemporaryFolder folder_;
  gguf::Files files_;
  model::Model model_;
};

// Experts of two sizes, beside other block formats and a float one.
inline ModelSpec quantised(const std::string& architecture, int context = 256) {
  const auto format_of = [](std::string_view tensor) {
    if (tensor.ends_with("down_exps.weight"))
      return tensor.starts_with("blk.0.") ? Format::Q2_0 : Format::IQ4_NL;
    if (tensor.ends_with("exps.weight")) return Format::IQ3_S;
    return tensor.find("hc_") != std::string_view::npos ? Format::BF16 : Format::Q4_K;
  };
  return {
      .architecture = architecture, .format_of = format_of, .layers = 4, .context = context, .experts = 16};
}

}  // namespace strata::test
