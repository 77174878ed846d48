// llama.cpp's own matrix-vector kernels, out of its libggml-cpu. Any thread may call them.
#pragma once

#include <dlfcn.h>

#include <memory>
#include <string>
#include <vector>

#include "engine/base/error.h"
#include "kernels/formats/format.h"

namespace strata::test {

class PeerKernels {
 public:
  explicit PeerKernels(const std::string& path) : library_(dlopen(path.c_str(), RTLD_NOW)) {
    if (!library_) throw Error("cannot load the peer's kernels: {}", dlerror());
    function<void()>("ggml_cpu_init")();
    traits_of_ = function<const Traits*(int)>("ggml_get_type_traits_cpu");
  }

  // The vector as the kernel for `format` takes it. No form is larger than the floats.
  [[nodiscard]] std::vector<float> quantize(Format format, const float* values, int length) const {
    std::vector<float> blocks(length);
    traits_of_(traits(format).vector_type)->quantize(values, blocks.data(), length);
    return blocks;
  }

  void multiply(const Matrix& matrix, const std::vector<float>& quantized, float* outputs) const {
    const auto dot = traits(matrix.format).dot;
    for (int r = 0; r < matrix.rows; ++r)
      dot(matrix.columns, outputs + r, 0, matrix.row(r), 0, quantized.data(), 0, 1);
  }

 private:
  // The start of ggml_type_traits_cpu.
  struct Traits {
    void (*quantize)(const float* values, void* blocks, int64_t length);
    void (*dot)(int length, float* result, size_t result_stride, const void* row, size_t row_stride,
                const void* vector, size_t vector_stride, int rows);
    int vector_type;
  };

  struct Close {
    void operator()(void* library) const { dlclose(library); }
  };

  template <class Function>
  Function* function(const char* name) const {
    void* address = dlsym(library_.get(), name);
    if (address == nullptr) throw Error("the peer's library has no {}; give it libggml-cpu.so", name);
    return reinterpret_cast<Function*>(address);
  }

  [[nodiscard]] const Traits& traits(Format format) const { return *traits_of_(static_cast<int>(format)); }

  std::unique_ptr<void, Close> library_;
  const Traits* (*traits_of_)(int type) = nullptr;
};

}  // namespace strata::test
